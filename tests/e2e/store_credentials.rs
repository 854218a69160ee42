//! Where the keys for S3 come from, and that they are renewed without a restart.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::discovery::write;
use crate::lab::minio::{self, ACCESS_KEY, SECRET_KEY};
use crate::lab::{
    Action, Etcd, Minio, Node, Pki, Proxy, RUNTIME, Version, free_port, gcs, wait_until,
};

fn without_keys(name: &str, endpoint: &str) -> String {
    format!(
        "[stores.{name}]\ntype = 's3'\nbucket = 'backups'\nfolder = '{name}'\nendpoint = '{endpoint}'\n"
    )
}

fn clear_keys(node: &mut Node) {
    node.set_env("AWS_ACCESS_KEY_ID", "");
    node.set_env("AWS_SECRET_ACCESS_KEY", "");
}

#[test]
fn a_session_token_goes_with_its_keys() {
    let minio = Minio::start();
    let [id, secret, token] = minio.temporary_keys();
    let keys =
        format!("{}access_key = '{id}'\nsecret_key = '{secret}'\n", without_keys("s", &minio.url));
    Node::without_etcd(&keys).run("list").exits(3).says("HTTP 403");
    let node = Node::without_etcd(&format!("{keys}session_token_file = 'token'"));
    fs::write(node.path("token"), format!("{token}\n")).unwrap();
    node.ok("list");
}

#[test]
fn profiles_give_keys_a_role_a_program_and_the_region() {
    let minio = Minio::start();
    minio.temporary_keys();
    let proxy = Proxy::to(&minio);
    let store = without_keys("s", &proxy.url);
    let mut node = Node::without_etcd(&store);
    clear_keys(&mut node);
    node.set_env("AWS_ENDPOINT_URL_STS", &minio.url);
    let keys = format!("aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n");
    write(&node, ".aws/credentials", format!("[default]\n{keys}[far]\n{keys}"));
    let grant = format!(
        r#"{{"Version": 1, "AccessKeyId": "{ACCESS_KEY}", "SecretAccessKey": "{SECRET_KEY}"}}"#
    );
    write(&node, "my keys.json", grant);
    let config = format!(
        "[profile far]\nregion = eu-north-1\n\
         [profile role]\nrole_arn = arn:aws:iam::1:role/backups\nsource_profile = default\n\
         [profile program]\ncredential_process = cat \"{}\"\n\
         [profile rubbish]\ncredential_process = echo hunter2\n\
         [profile a]\nrole_arn = a\nsource_profile = b\n[profile b]\nrole_arn = b\nsource_profile = a\n\
         [profile proxied]\ncredential_process = sh -c 'echo \"via $HTTPS_PROXY\" >&2; exit 1'\n\
         [profile sso]\nsso_session = work\n",
        node.path("my keys.json").display()
    );
    write(&node, ".aws/config", config);
    let require = |text: &'static str| {
        let lacks_it = move |request: &http::request::Parts| {
            !request.headers["authorization"].to_str().unwrap().contains(text)
        };
        proxy.when(lacks_it, || Action::error(403, "AccessDenied"));
    };

    require(ACCESS_KEY);
    node.ok("list");
    node.set_env("AWS_PROFILE", "far");
    require("/eu-north-1/");
    node.ok("list");
    for (profile, signed) in [("role", "x-amz-security-token"), ("program", ACCESS_KEY)] {
        node.configure(&format!("{store}profile = '{profile}'"));
        require(signed);
        node.ok("list");
    }
    node.set_env("HTTPS_PROXY", "http://proxy.test");
    for (profile, error) in [
        ("proxied", "via http://proxy.test"),
        ("rubbish", "echo gave no keys"),
        ("a", "source_profile forms a loop"),
        ("sso", "SSO is not supported"),
        ("typo", "there is no profile \"typo\" in"),
    ] {
        node.configure(&format!("{store}profile = '{profile}'"));
        node.run("list").exits(3).says(error);
    }
}

#[test]
fn expired_tokens_and_rotated_keys_and_certificates_need_no_restart() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let (etcd, minio) = (Etcd::plan(Version::V3_5, 1).with_tls(&pki).boot(), Minio::start());
    minio.open_to_all();
    let (instance, bucket) = (Proxy::to(&minio), Proxy::to(&minio));
    // Each token is the time at which it expires.
    let first_expiry = Arc::new(Mutex::new(None));
    let noted = Arc::clone(&first_expiry);
    instance.rule(move |request| match request.uri.path() {
        "/latest/api/token" => Action::Reply(200, "session".to_owned()),
        _ if !request.headers.contains_key("x-aws-ec2-metadata-token") => Action::Reply(401, String::new()),
        path if path.ends_with('/') => Action::Reply(200, "role".to_owned()),
        _ => {
            let expiry = Timestamp::now() + Duration::from_secs(5);
            noted.lock().unwrap().get_or_insert(expiry);
            Action::Reply(200, format!(
                r#"{{"AccessKeyId": "a", "SecretAccessKey": "hunter2", "Token": "{expiry}", "Expiration": "{expiry}"}}"#
            ))
        }
    });
    bucket.rule(|request| {
        let expiry: Timestamp =
            request.headers["x-amz-security-token"].to_str().unwrap().parse().unwrap();
        if expiry < Timestamp::now() {
            return Action::error(403, "ExpiredToken");
        }
        Action::Amend(|request, _| gcs::anonymous_with_short_pages(request))
    });
    let by_file =
        minio::store("file", &minio.url).replace(&format!(" = '{SECRET_KEY}'"), "_file = 'secret'");
    let mut node = Node::new(
        etcd.url(),
        &format!(
            "ca_file = '{}'\ncert_file = 'client.crt'\nkey_file = 'client.key'\n\
             [jobs.j]\nschedule = '@every 2s'\nkeep = 2\n{by_file}{}",
            pki.file("ca.crt"),
            without_keys("role", &bucket.url)
        ),
    );
    clear_keys(&mut node);
    node.set_env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &instance.url);
    node.set_env("AWS_EC2_METADATA_DISABLED", "false");
    let install = |pki: &Pki| {
        for file in ["client.crt", "client.key"] {
            fs::copy(pki.file(file), node.path(file)).unwrap();
        }
    };
    install(&stranger);
    fs::write(node.path("secret"), "hunter2").unwrap();

    let daemon = node.daemon();
    daemon.wait_for_notice("failing", 1);
    assert!(node.files().is_empty());
    install(&pki);
    daemon.wait_for_log("store file: cannot upload", 1);
    fs::write(node.path("secret"), SECRET_KEY).unwrap();
    let expiry = crate::lab::wait_for("a token", || *first_expiry.lock().unwrap()).as_second();
    for store in ["file", "role"] {
        wait_until("an upload after the first token's expiry", || {
            node.indexed(store, "successful")
                .iter()
                .any(|name| crate::lab::node::seconds(name) > expiry)
        });
    }
    assert_eq!(daemon.count("store role: cannot"), 0);
}

#[test]
fn a_web_identity_or_a_containers_role_gives_the_keys() {
    let minio = Minio::start();
    let (issuer, [id, secret, token]) = (Proxy::to(&minio), minio.temporary_keys());
    let expiry = Timestamp::now() + Duration::from_hours(1);
    let json = format!(
        r#"{{"AccessKeyId": "{id}", "SecretAccessKey": "{secret}", "Token": "{token}", "Expiration": "{expiry}"}}"#
    );
    let xml = format!(
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
         <AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>\
         <SessionToken>{token}</SessionToken><Expiration>{expiry}</Expiration>\
         </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
    );
    issuer.rule(move |request| match request.headers.get("authorization") {
        Some(proof) if proof == "hunter2" => Action::Reply(200, json.clone()),
        _ if request.uri.query().is_some_and(|query| {
            query.contains("WebIdentityToken=hunter2&")
                || query.ends_with("WebIdentityToken=hunter2")
        }) =>
        {
            Action::Reply(200, xml.clone())
        }
        _ => Action::error(403, "AccessDenied"),
    });
    for variables in [
        vec![
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token"),
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &issuer.url),
        ],
        vec![
            ("AWS_WEB_IDENTITY_TOKEN_FILE", "token"),
            ("AWS_ROLE_ARN", "role"),
            ("AWS_ENDPOINT_URL_STS", &issuer.url),
        ],
    ] {
        let mut node = Node::without_etcd(&without_keys("s", &minio.url));
        clear_keys(&mut node);
        for (name, value) in variables {
            node.set_env(name, value);
        }
        fs::write(node.path("token"), "hunter2").unwrap();
        node.ok("list");
        fs::write(node.path("token"), "hunter2-revoked").unwrap();
        node.run("list").exits(3).says("403");
    }
    let mut node = Node::without_etcd(&without_keys("s", &minio.url));
    clear_keys(&mut node);
    node.set_env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &issuer.url);
    node.set_env("AWS_CONTAINER_AUTHORIZATION_TOKEN", "hunter2");
    node.ok("list");
    node.run("doctor --wide").says("uses the container's role");
    // AWS's own tools would use this profile, and not the role.
    write(&node, ".aws/config", "[default]\nsso_session = work\n");
    node.run("list").exits(3).says("SSO is not supported");
}

/// A proxy that tunnels to `port` for the login me:hunter2. With a `pki` it speaks only TLS.
fn tunnel_to(port: u16, pki: Option<&Pki>) -> SocketAddr {
    async fn serve(mut client: impl AsyncRead + AsyncWrite + Unpin, port: u16) -> io::Result<()> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(client.read_u8().await?);
        }
        if !String::from_utf8_lossy(&head).contains("Basic bWU6aHVudGVyMg==") {
            return client.write_all(b"HTTP/1.1 407 No\r\n\r\n").await;
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        let mut server = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }

    let tls = pki.map(Pki::acceptor);
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    RUNTIME.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let tls = tls.clone();
            tokio::spawn(async move {
                match tls {
                    Some(tls) => serve(tls.accept(client).await?, port).await,
                    None => serve(client, port).await,
                }
            });
        }
    });
    address
}

#[test]
fn https_goes_through_a_proxys_tunnel_with_its_login() {
    let pki = Pki::new();
    let (etcd, minio) = (Etcd::start(), Minio::with_tls(&pki));
    let [plain, secure] = [None, Some(&pki)].map(|pki| tunnel_to(minio.port, pki));
    // Nothing listens there, so only the tunnel leads to the store.
    let store = minio::store("s", &format!("https://127.0.0.1:{}", free_port()));
    let mut node = Node::new(etcd.url(), &format!("{store}ca_file = '{}'", pki.file("ca.crt")));
    node.set_env("HTTPS_PROXY", format!("http://me:hunter2@{plain}"));
    assert_eq!([node.save("")], &minio.snapshots()[..]);
    node.set_env("HTTPS_PROXY", format!("http://you:hunter2@{plain}"));
    node.run("list").exits(3).says("proxy");

    etcd.fill_with_noise(6);
    node.set_env("HTTPS_PROXY", format!("https://me:hunter2@{secure}"));
    node.ok(&format!("verify {} --from s", node.save("")));
    node.configure(&format!("{store}skip_tls_verify = true"));
    node.run("list").exits(3).says("cannot reach the proxy: invalid peer certificate");
    node.set_env("HTTPS_PROXY", format!("socks5://me:hunter2@{plain}"));
    node.run("list").exits(3).says("HTTPS_PROXY names a SOCKS proxy");
}
