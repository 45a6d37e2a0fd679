//! Starting a server, and editing its users.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{Project, Served};

#[test]
fn it_does_not_listen_beyond_loopback_without_tls() {
    for door in ["--pg", "--flight", "--http"] {
        let others = ["--pg", "--flight", "--http"].into_iter().filter(|other| *other != door);
        let arguments: Vec<_> =
            ["serve", door, "0.0.0.0:0"].into_iter().chain(others.flat_map(|other| [other, "0"])).collect();
        let outcome = Project::new().run(&arguments);
        assert_eq!(outcome.status, 2);
        assert!(outcome.error().contains("needs TLS"), "{}", outcome.error());
    }
}

#[test]
fn a_bad_file_leaves_the_old_ones_in_force_and_sigterm_ends_it_well() {
    let project = Project::with_catalog("[views]\nv = 'select 1'");
    let served = Served::start(&project, &[]);
    assert!(served.reload());
    project.write("tukwila.toml", "[veiws]");
    assert!(!served.reload());
    assert!(served.log().contains("veiws"));
    served.signal("TERM");
    assert_eq!(served.finish().status, 0);
}

#[test]
fn users_are_edited_in_place_and_no_password_is_kept() {
    let project = Project::new();
    project.user("ana", "canary7\r\n", &["--read", "orders,sales.*", "--timeout", "30s"]).user("bo", "x", &[]);
    assert_eq!(project.path("users.toml").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    project.write("users.toml", format!("\u{feff}# the team\n{}", project.read("users.toml")).replace('\n', "\r\n"));
    for edit in ["grant bo late", "revoke ana orders", "timeout bo 1m", "timeout ana"] {
        project.run(&[&["users"], &edit.split(' ').collect::<Vec<_>>()[..]].concat()).text();
    }
    assert_eq!(project.run(&["users", "list"]).text(), "ana: reads sales.*\nbo: reads late; timeout 1m\n");
    let file = project.read("users.toml");
    assert!(file.starts_with("# the team") && !file.contains("canary7"), "{file}");

    for (edit, why) in [
        ("add ana", "already"),
        ("add a:b", "colon"),
        ("grant cy late", "no user cy"),
        ("grant bo la*", "a star stands alone"),
        ("revoke bo orders", "no grant"),
    ] {
        let outcome = project.pipe("x", &[&["users"], &edit.split(' ').collect::<Vec<_>>()[..]].concat());
        assert!(outcome.error().contains(why), "{edit}: {}", outcome.error());
    }
    assert_eq!(project.read("users.toml"), file);
    project.run(&["users", "remove", "ana"]).text();
    assert_eq!(project.run(&["users", "list"]).text().lines().count(), 1);
}

#[test]
fn a_mistake_in_the_users_file_is_named_and_not_quoted() {
    for (toml, why) in [
        ("[users.ana]\npassword = 'canary7'", "not a SCRAM-SHA-256 hash"),
        ("[users.ana]\npassword = canary7", "users.toml:2: not valid TOML"),
        ("[users.ana]\npasword = 'canary7'", "no key `pasword`"),
        ("[user.ana]", "`user` does not belong here"),
    ] {
        let outcome = Project::new().write("users.toml", toml).run(&["serve"]);
        assert!(outcome.error().contains(why) && !outcome.error().contains("canary7"), "{}", outcome.error());
    }
}
