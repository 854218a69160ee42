//! Label selectors, as `kubectl -l` takes them.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

/// Requirements that must all hold.
#[derive(Debug, Clone)]
pub struct LabelSelector {
    requirements: Vec<Requirement>,
    written: String,
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

#[derive(Debug, Clone)]
struct Requirement {
    key: String,
    /// `None` allows any value.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl LabelSelector {
    pub fn matches(&self, labels: &Value) -> bool {
        self.requirements.iter().all(|Requirement { key, values, is_negated }| {
            let is_listed =
                |value| values.as_ref().is_none_or(|all| all.iter().any(|it| it == value));
            labels[key].as_str().is_some_and(is_listed) != *is_negated
        })
    }
}

impl FromStr for LabelSelector {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut is_in_a_set = false;
        let ends_one = |c| {
            is_in_a_set = c == '(' || (is_in_a_set && c != ')');
            c == ',' && !is_in_a_set
        };
        let requirements = text.split(ends_one).map(Requirement::parse).collect::<Option<_>>();
        requirements.map(|requirements| Self { requirements, written: text.to_owned() }).ok_or(
            "write key=value, key!=value, 'key in (a,b)', 'key notin (a,b)', key or '!key', with commas between them",
        )
    }
}

impl Requirement {
    fn parse(text: &str) -> Option<Self> {
        let word = |text: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
            Some(text.trim().to_owned()).filter(|word| word.chars().all(is_allowed))
        };
        let text = text.trim();
        let (key, values, is_negated) = if let Some((start, set)) = text.split_once('(') {
            let (key, operator) = start.trim_end().rsplit_once(' ')?;
            let is_negated = ["in", "notin"].contains(&operator).then_some(operator == "notin")?;
            (key, Some(set.strip_suffix(')')?), is_negated)
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Some(value), true)
        } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
            (key, Some(value), false)
        } else {
            (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
        };
        let values = match values {
            Some(values) => Some(values.split(',').map(word).collect::<Option<_>>()?),
            None => None,
        };
        Some(Self { key: word(key).filter(|key| !key.is_empty())?, values, is_negated })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_selects_as_in_kubectl() {
        let labels = serde_json::json!({"app": "web", "a.io/tier": ""});
        let matches = |text: &str| text.parse::<LabelSelector>().map(|it| it.matches(&labels)).ok();
        for text in
            ["app=web", "app == web", "x!=1", "app in (db, web),!x", "x notin(1)", "a.io/tier="]
        {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["app=we", "app!=web", "app notin (web,db)", "x", "!app", "app=web,x=1", "x="] {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in
            ["", "app=web,", "app web", "app in web", "app of (web)", "app in (web", "a=b=c"]
        {
            assert_eq!(matches(text), None, "{text}");
        }
    }
}
