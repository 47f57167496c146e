//! A server that goes away.

use super::Site;
#[cfg(target_os = "linux")]
use crate::support::postgres::Postgres;
use crate::support::*;

#[test]
fn a_lost_server_stops_the_holder_whatever_its_grace_and_the_waiter_comes_back() {
    let Some(site @ Site { s, server }) = &Site::new() else {
        return;
    };
    let mut holder = s.holder("a", &site.on("a", "--grace 1h --report report"), "catch");
    let mut waiter = s.waiter("b", &site.on("b", ""), "");
    server.stop();
    holder
        .finish()
        .code(STOPPED)
        .stderr(contains("lost the server"));
    waiter.await_stderr("trying again");
    s.run(&format!("{} -- true", site.on("c", "")))
        .code(FAILURE)
        .stderr(contains("Connection refused"));
    server.start_again();
    waiter.finish().success();
    assert_eq!(s.report()["lock_lost"], true);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "slow: waits for TCP to give up"]
fn in_a_silent_network_the_suite_is_dead_before_the_next_one_starts() {
    if lacks_root()
        || lacks_program("ip")
        || lacks("PostgreSQL's initdb", Postgres::programs().is_some())
    {
        return;
    }
    // Two network namespaces, each kept by a stand-in, joined by one cable. Nothing leaves them.
    let s = Sandbox::new();
    let host = |name| {
        s.shell(&format!(
            "exec unshare --net {}",
            s.stand_in(name, &format!("hold alone={name}"))
        ))
        .until_up(name)
    };
    let near = host("near");
    let far = host("far");
    let in_near = format!("nsenter -t {} -n", near.pid());
    let in_far = format!("nsenter -t {} -n", far.pid());
    let cable = format!(
        "{in_near} sh -ec 'ip link set lo up; ip link add cable type veth peer name cable netns {}; ip address add 192.0.2.1/30 dev cable; ip link set cable up'
         {in_far} sh -ec 'ip address add 192.0.2.2/30 dev cable; ip link set cable up'",
        far.pid()
    );
    s.shell(&cable).assert().success().stderr("");
    let launcher = format!("{in_near} setpriv --reuid 65534 --regid 65534 --clear-groups");
    let server = Postgres::new(
        &launcher.split(' ').collect::<Vec<_>>(),
        "listen_addresses = '*'",
    );
    server.append("pg_hba.conf", "host all all 192.0.2.0/30 scram-sha-256");
    server.sql("SELECT pg_reload_conf()");

    let run = |host: &str, name, steps| {
        let url = server.url().replace("127.0.0.1", "192.0.2.1");
        s.shell(&format!(
            "exec {host} runlock --server {url} --name db --dir {name} --grace 1h -- {}",
            s.stand_in(name, steps)
        ))
    };
    let mut holder = run(&in_far, "a", "hold catch").until_up("a");
    let mut waiter = run(&in_near, "b", "").until_waiting();
    // Both ends drop what they send, and tell nobody.
    let silence = |host| {
        format!(
            "{host} ip neighbour replace 192.0.2.{} lladdr 02:00:00:00:00:01 dev cable nud permanent",
            if host == &in_near { 2 } else { 1 }
        )
    };
    s.shell(&format!("{} && {}", silence(&in_near), silence(&in_far)))
        .assert()
        .success();
    holder
        .finish()
        .code(STOPPED)
        .stderr(contains("lost the server"));
    waiter.finish().success();
    // The holder has only a second to stop its suite, so a busy machine may go straight to SIGKILL.
    let mut log = s.log();
    log.retain(|line| !line.starts_with("SIG"));
    assert_eq!(log[2..], ["start a", "start b", "end b"]);
}
