//! Links the command at a fixed address. Relocating its tables of functions at each start takes as long as planning a
//! query does. The heap, the stacks and the system's libraries are still placed at random.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("linux-gnu")) {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
