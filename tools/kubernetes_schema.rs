//! Writes `src/kubernetes/schema.txt` from the struct tags in Kubernetes' Go packages.
//!
//! `tools/update-kubernetes-schema` runs it. What the table has and the packages lack is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

const META: &str = "apimachinery/pkg/apis/meta/v1";
/// The Go types whose JSON is not that of their fields, and what the table calls them.
const SPECIAL: [(&str, &str); 8] = [
    ("apimachinery/pkg/apis/meta/v1.Time", "time"),
    ("apimachinery/pkg/apis/meta/v1.MicroTime", "microtime"),
    ("apimachinery/pkg/apis/meta/v1.FieldsV1", "json"),
    ("apimachinery/pkg/runtime.RawExtension", "json"),
    ("apimachinery/pkg/api/resource.Quantity", "quantity"),
    ("apimachinery/pkg/util/intstr.IntOrString", "intorstring"),
    ("apimachinery/pkg/types.NodeName", "string"),
    ("apimachinery/pkg/types.UID", "string"),
];

/// A type's heading in the table, and its fields' lines by their numbers.
type Table = BTreeMap<String, (String, BTreeMap<u32, String>)>;

/// One Go package.
struct Package {
    /// As in an object's `apiVersion`.
    api_version: String,
    types: BTreeMap<String, Declaration>,
}

struct Declaration {
    /// What follows `type Name`.
    underlying: String,
    fields: Vec<String>,
    /// Of its file: each package's folder, by the name that it has there.
    imports: BTreeMap<String, String>,
}

struct Generator {
    /// By their folders below `k8s.io`.
    packages: BTreeMap<String, Package>,
    /// The structs that a field has named, as their package and their name.
    pending: Vec<(String, String)>,
}

fn main() -> Result<()> {
    let [_, table, source] = &std::env::args().map(PathBuf::from).collect::<Vec<_>>()[..] else {
        bail!("give the table, and the folder k8s.io");
    };
    let mut folders = vec![source.join(META)];
    for group in children(&source.join("api"))?.iter().filter(|path| path.is_dir()) {
        folders.extend(children(group)?.into_iter().filter(|it| it.join("register.go").exists()));
    }
    let read = |folder: &PathBuf| {
        Ok((folder.strip_prefix(source)?.display().to_string(), Package::read(folder)?))
    };
    let packages = folders.iter().map(read).collect::<Result<_>>()?;
    let mut merged = parse(&fs::read_to_string(table)?)?;
    for (name, (heading, mut fields)) in (Generator { packages, pending: Vec::new() }).table()? {
        for (number, line) in merged.remove(&name).map(|(_, old)| old).unwrap_or_default() {
            // A newer API server does not write a dropped field, so it must not show as a zero.
            let start: Vec<_> = line.split(' ').take(2).collect();
            fields.entry(number).or_insert(start.join(" ") + " omitzero");
        }
        merged.insert(name, (heading, fields));
    }
    let mut text =
        "# Made by tools/update-kubernetes-schema. schema.rs gives the format.\n".to_owned();
    for (heading, fields) in merged.values() {
        writeln!(text, "{heading}")?;
        fields.iter().try_for_each(|(number, line)| writeln!(text, " {number} {line}"))?;
    }
    Ok(fs::write(table, text)?)
}

fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| folder.display().to_string())?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

fn parse(text: &str) -> Result<Table> {
    let (mut table, mut current) = (Table::new(), String::new());
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        if let Some((number, rest)) = line.strip_prefix(' ').and_then(|it| it.split_once(' ')) {
            let (_, fields) = table.get_mut(&current).context("a field comes before any type")?;
            fields.insert(number.parse()?, rest.to_owned());
        } else {
            line.trim_end_matches(" kind").clone_into(&mut current);
            table.insert(current.clone(), (line.to_owned(), BTreeMap::new()));
        }
    }
    Ok(table)
}

/// The text between `start` and the next quote.
fn quoted<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.split_once(start)?.1.split('"').next()
}

impl Package {
    fn read(folder: &Path) -> Result<Self> {
        let register = fs::read_to_string(folder.join("register.go"))?;
        let group = quoted(&register, "GroupName = \"").context("register.go has no group")?;
        let version = folder.file_name().context("it has no name")?.display();
        let mut types = BTreeMap::new();
        for file in children(folder)? {
            let name = file.to_string_lossy();
            if name.ends_with(".go") && !name.ends_with("_test.go") && !name.contains("generated") {
                types.extend(declarations(&fs::read_to_string(&file)?));
            }
        }
        Ok(Self { api_version: format!("{group}/{version}").trim_matches('/').to_owned(), types })
    }
}

/// Go's own formatter has laid the file out, so lines are enough to go by.
fn declarations(file: &str) -> Vec<(String, Declaration)> {
    let (mut imports, mut found) = (BTreeMap::new(), Vec::new());
    let mut lines = file.lines().filter(|line| !line.trim_start().starts_with("//"));
    while let Some(line) = lines.next() {
        if let Some((name, rest)) = line.strip_prefix("type ").and_then(|it| it.split_once(' ')) {
            let mut fields = Vec::new();
            if rest.ends_with("struct {") {
                fields.extend(lines.by_ref().take_while(|line| *line != "}").map(str::to_owned));
            }
            let underlying = rest.trim_start_matches("= ").split([' ', '{']).next().unwrap_or(rest);
            let (underlying, imports) = (underlying.to_owned(), imports.clone());
            found.push((name.to_owned(), Declaration { underlying, fields, imports }));
        } else if let Some(folder) = quoted(line, "\"k8s.io/").filter(|_| found.is_empty()) {
            let alias = line.split('"').next().and_then(|start| start.split_whitespace().last());
            let name = alias.filter(|it| *it != "import").or(folder.rsplit('/').next());
            imports.insert(name.unwrap_or(folder).to_owned(), folder.to_owned());
        }
    }
    found
}

impl Declaration {
    /// Whether it is a whole object, with a name of its own.
    fn is_kind(&self) -> bool {
        let embeds = |name: &str| {
            self.fields
                .iter()
                .filter_map(|it| it.split_whitespace().next())
                .any(|it| it.ends_with(name))
        };
        embeds(".TypeMeta") && embeds(".ObjectMeta")
    }
}

impl Generator {
    /// Every kind, and every struct that one of them uses.
    fn table(mut self) -> Result<Table> {
        for (folder, package) in &self.packages {
            let kinds = package.types.iter().filter(|(_, declaration)| declaration.is_kind());
            self.pending.extend(kinds.map(|(name, _)| (folder.clone(), name.clone())));
        }
        let (mut table, mut done) = (Table::new(), BTreeSet::new());
        while let Some((folder, name)) = self.pending.pop() {
            if !done.insert((folder.clone(), name.clone())) {
                continue;
            }
            let package = &self.packages[&folder];
            let (declaration, mut used) = (&package.types[&name], Vec::new());
            let mut fields = BTreeMap::new();
            for line in &declaration.fields {
                let field = self.field((&folder, declaration), line, &mut used);
                fields.extend(field.with_context(|| format!("{folder}.{name}: {line}"))?);
            }
            let name = format!("{}.{name}", package.api_version);
            let heading = name.clone() + if declaration.is_kind() { " kind" } else { "" };
            table.insert(name, (heading, fields));
            self.pending.extend(used);
        }
        Ok(table)
    }

    /// `None` for a line that is no protobuf field.
    fn field(
        &self,
        scope: (&str, &Declaration),
        line: &str,
        used: &mut Vec<(String, String)>,
    ) -> Result<Option<(u32, String)>> {
        let Some(number) = quoted(line, "protobuf:\"").and_then(|tag| tag.split(',').nth(1)) else {
            return Ok(None);
        };
        let json: Vec<_> = quoted(line, "json:\"").context("no JSON name")?.split(',').collect();
        let go_type = line.split('`').next().and_then(|start| start.split_whitespace().last());
        let resolved = self.resolve(scope, go_type.context("no type")?, used)?;
        let name = if json[0].is_empty() { "-" } else { json[0] };
        let omit = ["omitzero", "omitempty"].into_iter().find(|option| json.contains(option));
        let words: Vec<_> = [name, &resolved].into_iter().chain(omit).collect();
        Ok(Some((number.parse()?, words.join(" "))))
    }

    /// The table's name for a Go type.
    fn resolve(
        &self,
        scope @ (folder, declaration): (&str, &Declaration),
        go_type: &str,
        used: &mut Vec<(String, String)>,
    ) -> Result<String> {
        match go_type {
            "string" | "bool" => return Ok(go_type.to_owned()),
            "int32" | "int64" => return Ok("int".to_owned()),
            "[]byte" => return Ok("bytes".to_owned()),
            _ => {}
        }
        let map = go_type.strip_prefix("map[").and_then(|rest| rest.split_once(']'));
        let shapes = [
            ("*", go_type.strip_prefix('*')),
            ("[]", go_type.strip_prefix("[]")),
            ("map[]", map.map(|(_, value)| value)),
        ];
        if let Some((shape, Some(inner))) = shapes.into_iter().find(|(_, inner)| inner.is_some()) {
            return Ok(shape.to_owned() + &self.resolve(scope, inner, used)?);
        }
        let (folder, name) = match go_type.split_once('.') {
            Some((import, name)) => {
                (declaration.imports.get(import).context("unknown import")?.as_str(), name)
            }
            None => (folder, go_type),
        };
        let whole_name = format!("{folder}.{name}");
        if let Some((_, special)) = SPECIAL.iter().find(|(known, _)| *known == whole_name) {
            return Ok((*special).to_owned());
        }
        let package = self.packages.get(folder).with_context(|| format!("unknown {whole_name}"))?;
        let declaration = package.types.get(name).with_context(|| format!("no {whole_name}"))?;
        match declaration.underlying.as_str() {
            "struct" => {
                used.push((folder.to_owned(), name.to_owned()));
                Ok(format!("{}.{name}", package.api_version))
            }
            "[]string" => Ok("strings".to_owned()),
            other => self.resolve((folder, declaration), other, used),
        }
    }
}
