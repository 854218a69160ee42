//! The credentials and holds of Azure, Google and Alibaba. Mocks stand in for their token services.

use std::fs;

use http::request::Parts;

use crate::lab::azurite::{self, Azurite, sas_token};
use crate::lab::minio::{ACCESS_KEY, SECRET_KEY};
use crate::lab::{Action, Etcd, Minio, Node, Pki, Proxy, gcs};

const TOKEN: &str =
    r#"{"access_token": "hunter2-token", "expires_in": 3600, "expires_on": "4102444800"}"#;

fn says_no_with_the_token(request: &Parts) -> Action {
    let echo = format!("{} {}", request.uri, gcs::bearer(request).unwrap_or_default());
    Action::Reply(403, format!("<Error><Code>No</Code><Message>{echo}</Message></Error>"))
}

#[test]
fn azure_takes_a_sas_token_or_an_identity_and_reports_holds() {
    let (etcd, azurite) = (Etcd::start(), Azurite::start());
    let (proxy, login) = (Proxy::to_port(azurite.port), Proxy::to_port(azurite.port));
    let store = azurite::store("offsite", &proxy.url);
    let mut node = Node::new(etcd.url(), &format!("{store}sas_token_file = 'sas'"));
    node.set_env("IDENTITY_ENDPOINT", format!("{}/identity", login.url));
    node.set_env("AZURE_AUTHORITY_HOST", &login.url);
    let use_sas = |token: &str| fs::write(node.path("sas"), token).unwrap();

    use_sas(&format!("?{}\n", sas_token("rwl")));
    let name = node.save("");
    node.run("doctor").exits(1).says("a SAS token needs the permission `d`");
    use_sas("https://lab.example/backups?sp=r&sig=hunter2");
    node.run("list").exits(3).says("the part of its URL after the '?'");
    use_sas("sp=r&sig=hunter2%2B%3D");
    proxy.rule(says_no_with_the_token);
    node.run("list --verbose").exits(3).says("sig=<hidden>");

    use_sas(&sas_token("rwld"));
    let delete = format!("delete {name} --store offsite");
    proxy.when(
        |request| request.method == "DELETE",
        || Action::error(409, "BlobImmutableDueToPolicy"),
    );
    node.run(&delete).says("it is locked until");
    proxy.rule(|_| {
        Action::Rewrite(|response| {
            drop(response.headers_mut().insert("x-ms-legal-hold", "true".parse().unwrap()));
        })
    });
    node.run(&delete).says("until its legal hold is lifted");
    proxy.heal();
    assert!(azurite.view().keys().contains(&name));
    node.ok(&delete);
    assert!(!azurite.view().keys().contains(&name));
    assert!(login.take_requests().is_empty());

    // Azurite takes tokens only over TLS and of its own making, so the mock trades them for a SAS.
    proxy.rule(|request| match gcs::bearer(request) {
        Some("hunter2-token") => Action::Amend(|request, _| {
            request.headers.remove("authorization");
            let joint = if request.uri.query().is_some() { '&' } else { '?' };
            request.uri = format!("{}{joint}{}", request.uri, sas_token("rwld")).parse().unwrap();
        }),
        _ => Action::error(401, "NoAuthenticationInformation"),
    });
    login.rule(|_| Action::Reply(200, TOKEN.to_owned()));
    let principal = "tenant_id = 'tenant'\nclient_id = 'c'\nclient_secret = 'hunter2'";
    for (keys, asked) in [
        ("", "GET /identity?"),
        ("client_id = 'c'", "client_id=c"),
        (principal, "POST /tenant/oauth2"),
    ] {
        node.configure(&format!("{store}{keys}"));
        node.ok("list");
        assert!(login.take_requests()[0].contains(asked));
    }
    login.rule(|_| {
        Action::Reply(
            401,
            r#"{"error": "invalid_client", "error_description": "Not hunter2"}"#.into(),
        )
    });
    node.run("list").exits(3).says("found no credentials: HTTP 401 Unauthorized: invalid_client");

    login.rule(|_| Action::Reply(200, TOKEN.to_owned()));
    node.configure(&store);
    fs::write(node.path("federated"), "hunter2").unwrap();
    for (name, value) in [
        ("AZURE_TENANT_ID", "pod"),
        ("AZURE_CLIENT_ID", "c"),
        ("AZURE_FEDERATED_TOKEN_FILE", "federated"),
    ] {
        node.set_env(name, value);
    }
    node.ok("save");
    assert!(login.take_requests().last().unwrap().contains("POST /pod/oauth2"));
    proxy.heal();
    node.set_env("AZURE_STORAGE_KEY", azurite::ACCOUNT_KEY);
    node.ok("list");
}

#[test]
fn gcs_takes_a_key_file_or_the_machines_account_and_reports_holds() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    minio.open_to_all();
    let (proxy, machine) = (Proxy::to(&minio), Proxy::to(&minio));
    let store = gcs::store("offsite", &proxy.url);
    let mut node = Node::new(etcd.url(), &format!("{store}service_account_file = 'key.json'"));
    for name in ["GCE_METADATA_HOST", "GCE_METADATA_IP"] {
        node.set_env(name, machine.url.trim_start_matches("http://"));
    }
    fs::write(node.path("key.json"), r#""hunter2""#).unwrap();
    node.run("list").exits(3).says("service_account_file cannot be read as");
    fs::write(node.path("key.json"), gcs::service_account()).unwrap();
    proxy.rule(|request| match request.method.as_str() {
        "DELETE" => Action::Reply(403, "<Error><Code>RetentionPolicyNotMet</Code><Details>Not until 2100-01-01</Details></Error>".into()),
        _ => gcs::rule(request),
    });
    let name = node.save("");
    node.run(&format!("delete {name} --store offsite")).says("Not until 2100-01-01 (it is locked");

    node.configure(&store);
    node.set_env("GOOGLE_APPLICATION_CREDENTIALS", "key.json");
    node.ok("list");
    assert!(machine.take_requests().is_empty());
    node.set_env("GOOGLE_APPLICATION_CREDENTIALS", "");
    // A service has no HOME, and must find the file that a shell finds.
    let as_a_service = r#"mkdir -p home/.config/gcloud
        cp key.json home/.config/gcloud/application_default_credentials.json
        echo "root:x:0:0::$PWD/home:/bin/sh" >passwd; mount --bind passwd /etc/passwd
        env -u HOME "$0" list"#;
    crate::lab::output_of(&mut node.with_own_mounts(as_a_service));
    assert!(machine.take_requests().is_empty());
    machine.rule(|_| Action::Reply(404, String::new()));
    node.run("list").exits(3).says("found no credentials: HTTP 404");
    machine.rule(|_| Action::Reply(200, TOKEN.to_owned()));
    proxy.rule(says_no_with_the_token);
    node.run("doctor").exits(1).says("storage.objects.create").says(" <hidden>");
}

#[test]
fn gcs_trusts_a_private_ca_as_every_cloud_does() {
    let pki = Pki::new();
    let minio = Minio::with_tls(&pki);
    minio.open_to_all();
    let no_tokens =
        r#"{"disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""}"#;
    let store = format!("{}service_account = '{no_tokens}'\n", gcs::store("offsite", &minio.url));
    Node::without_etcd(&store).run("list").exits(3).says("set ca_file");
    Node::without_etcd(&format!("{store}ca_file = '{}'", pki.file("ca.crt"))).ok("list");
}

#[test]
fn oss_takes_alibabas_variables_and_roles_and_none_of_aws() {
    let minio = Minio::start();
    let service = Proxy::to(&minio);
    let keys = format!(
        r#"{{"AccessKeyId": "{ACCESS_KEY}", "AccessKeySecret": "{SECRET_KEY}", "SecurityToken": "", "Expiration": "2100-01-01T00:00:00Z"}}"#
    );
    service.rule(move |request| match request.uri.path() {
        "/" => Action::Reply(200, format!(r#"{{"Credentials": {keys}}}"#)),
        "/latest/api/token" => Action::Reply(200, "session".to_owned()),
        _ if !request.headers.contains_key("x-aliyun-ecs-metadata-token") => {
            Action::Reply(403, String::new())
        }
        path if path.ends_with("/role") => Action::Reply(200, keys.clone()),
        _ => Action::Reply(200, "role\n".to_owned()),
    });
    let mut node = Node::without_etcd(&format!(
        "[stores.o]\ntype = 'oss'\nbucket = 'backups'\nendpoint = '{}'",
        minio.url
    ));
    node.set_env("ALIBABA_CLOUD_ECS_METADATA_ENDPOINT", &service.url);
    node.set_env("ALIBABA_CLOUD_STS_ENDPOINT", &service.url);
    node.run("list").exits(3).says("found no credentials");

    fs::write(node.path("token"), "hunter2").unwrap();
    let pod = [("ROLE_ARN", "r"), ("OIDC_PROVIDER_ARN", "p"), ("OIDC_TOKEN_FILE", "token")];
    for (variables, asked) in [
        (&[("ECS_METADATA_DISABLED", "false")][..], Some("PUT /latest/api/token")),
        (&pod, Some("POST /?Action=AssumeRoleWithOIDC")),
        (&[("ACCESS_KEY_ID", ACCESS_KEY), ("ACCESS_KEY_SECRET", SECRET_KEY)], None),
    ] {
        for (name, value) in variables {
            node.set_env(&format!("ALIBABA_CLOUD_{name}"), *value);
        }
        node.ok("list");
        let requests = service.take_requests();
        assert_eq!(requests.first().and_then(|request| request.split('&').next()), asked);
    }
}
