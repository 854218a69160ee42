//! Incidents in a running cluster, each found and undone with two commands.

use serde_json::{Value, json};

use super::api_server::{ApiServer, DEFINITIONS, SHOP};
use crate::changelog::Recording;
use crate::histories::{advised, paste};
use crate::lab::{Pki, wait_until};

const APPS: &str = "/apis/apps/v1/namespaces/shop";
const CARTS: &str = "/apis/example.com/v1/namespaces/shop/carts";

fn uids(api: &ApiServer, path: &str) -> Vec<Value> {
    let list = api.get(path).unwrap_or_default();
    let items = list["items"].as_array().into_iter().flatten();
    items.map(|object| object["metadata"]["uid"].clone()).collect()
}

fn deploy(api: &ApiServer, name: &str, replicas: u8, image: &str) {
    let yaml = format!(
        "apiVersion: apps/v1\nkind: Deployment\nspec: {{replicas: {replicas}, selector: {{matchLabels: {{app: {name}}}}},
          template: {{metadata: {{labels: {{app: {name}}}}}, spec: {{containers: [{{name: c, image: '{image}'}}]}}}}}}"
    );
    api.apply(&format!("{APPS}/deployments/{name}"), "argocd", &yaml);
}

/// etcd's revision, once the log has it.
fn logged(rig: &Recording) -> u64 {
    let revision = rig.etcd.revision();
    rig.node.wait_for_log_in("local", revision);
    revision
}

#[test]
fn a_mass_deletion_a_deleted_definition_and_an_edit_are_undone_under_running_controllers() {
    let (pki, rig) = (Pki::new(), Recording::start(""));
    let api = ApiServer::start(&rig.etcd, &pki);
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": "shop"}}));
    api.define_carts();
    let _controllers = api.controllers();
    a_mass_deletion(&rig, &api);
    a_deleted_definition(&rig, &api);
    an_edit(&rig, &api);
}

fn a_mass_deletion(rig: &Recording, api: &ApiServer) {
    let teams: Vec<_> = (0..12).map(|team| format!("team-{team}")).collect();
    for team in &teams {
        api.create("/api/v1/namespaces", &json!({"metadata": {"name": team}}));
        for number in 0..25 {
            let object = json!({"metadata": {"name": format!("item-{number}")}});
            api.create(&format!("/api/v1/namespaces/{team}/configmaps"), &object);
        }
    }
    let all = || uids(api, "/api/v1/configmaps?fieldSelector=metadata.namespace!=kube-system");
    let before = all();
    api.create(&format!("{SHOP}/configmaps"), &json!({"metadata": {"name": "retired"}}));
    api.delete(&format!("{SHOP}/configmaps/retired"));
    let retired = jiff::Timestamp::now();
    wait_until("a pause", || retired.duration_until(jiff::Timestamp::now()).as_secs() > 3);
    for team in &teams {
        api.delete(&format!("/api/v1/namespaces/{team}/configmaps"));
    }
    logged(rig);

    let found = rig.node.ok("changes --deleted").says("configmaps/shop/retired");
    // A machine that stalls for seconds makes two bursts of it.
    for burst in found.stdout.split("A burst of").skip(1) {
        paste(&rig.node, &(advised(burst, "recover") + " --apply")).exits(0);
    }
    assert_eq!((all(), before.len()), (before, 300));
}

fn a_deleted_definition(rig: &Recording, api: &ApiServer) {
    for name in ["a", "b", "retired"] {
        api.apply(&format!("{CARTS}/{name}"), "shop", "apiVersion: example.com/v1\nkind: Cart");
    }
    api.delete(&format!("{CARTS}/retired"));
    let (before, definition) = (uids(api, CARTS), format!("{DEFINITIONS}/carts.example.com"));
    api.delete(&definition);
    wait_until("the definition to go", || api.get(&definition).is_none());
    logged(rig);

    rig.node.ok("changes crd --deleted").says("carts.example.com");
    let plan = rig.node.ok("recover cart/a -n shop --before-delete");
    plan.says("carts.example.com is missing too").says("--with-dependencies");
    let done = rig.node.ok("recover crd/carts.example.com --before-delete --apply");
    assert!(!done.says("3 created").has("kube-controller-manager"));
    wait_until("the carts", || uids(api, CARTS) == before);
}

fn an_edit(rig: &Recording, api: &ApiServer) {
    let web = || api.get(&format!("{APPS}/deployments/web")).unwrap();
    let roll_out = |image: &str, pods: usize| {
        deploy(api, "web", 1, image);
        wait_until("the rollout", || web()["status"]["replicas"] == pods);
        logged(rig)
    };
    let (good, bad) = (roll_out("web:1", 1), roll_out("web:2", 2));
    let patch = rig.node.ok(&format!("diff {good} {bad} deploy/web -n shop --patch"));
    patch.says("image by argocd");

    let recover = format!("recover deploy/web -n shop --to-revision {good} --apply");
    rig.node.ok(&recover).says("--overwrite");
    // The controller may still be writing the status, which the guard rightly notices.
    wait_until("the overwrite", || {
        rig.node.run(&format!("{recover} --overwrite")).has("1 overwritten")
    });
    assert_eq!(web()["spec"]["template"]["spec"]["containers"][0]["image"], "web:1");
    wait_until("the rollback", || {
        web()["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == "3"
    });

    let writers = rig.node.ok("changes deploy,cm --by manager --json").json();
    assert!(writers["groups"].as_array().unwrap().iter().any(|it| it["name"] == "argocd"));
}

#[test]
#[ignore = "it takes minutes, and shows how Kubernetes behaves"]
fn only_an_owner_that_has_an_owner_needs_the_controller_manager_restarted() {
    let (pki, rig) = (Pki::new(), Recording::start(""));
    let api = ApiServer::start(&rig.etcd, &pki);
    let mut controllers = Some(api.controllers());
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": "shop"}}));
    let cases = [(0, false), (1, false), (1, true)].into_iter().cycle().take(12);
    for (round, (replicas, restarts)) in cases.enumerate() {
        let names: Vec<_> = (0..24).map(|number| format!("app-{round}-{number}")).collect();
        let (sets, pods) = (format!("{APPS}/replicasets"), format!("{SHOP}/pods"));
        let counts = || (uids(&api, &sets).len(), uids(&api, &pods).len());
        let delete_all = || {
            api.delete(&format!("{APPS}/deployments"));
            wait_until("the garbage collector", || counts() == (0, 0));
        };
        for name in &names {
            deploy(&api, name, replicas, "i");
        }
        wait_until("the pods", || counts() == (24, 24 * usize::from(replicas)));
        let (before, since) = (uids(&api, &sets), logged(&rig));
        delete_all();
        if restarts {
            drop(controllers.take());
            controllers = Some(api.controllers());
        }
        let recover = format!("recover -n shop --deleted-between {since} {} --apply", logged(&rig));
        let report = rig.node.run(&format!("{recover} --json")).json();
        let after = uids(&api, &sets);
        let lost = before.iter().filter(|uid| !after.contains(uid)).count();
        let reverted = report["keys"].as_array().unwrap().iter();
        let reverted = reverted.filter(|key| key["action"] == "reverted").count();
        println!("{replicas} replicas, restarted: {restarts}: {lost} lost, {reverted} reverted");
        assert_eq!(report["warnings"] == json!([]), replicas == 0);
        assert!(lost == 0 || (replicas > 0 && !restarts && reverted >= lost));
        delete_all();
    }
}
