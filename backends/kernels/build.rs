//! Generates the Rust side of the kernels from `sources/`, so that a kernel is declared only there.
//!
//! Each `struct …Args` becomes a `repr(C)` struct with the same fields, and each line that starts
//! with `KERNEL(` becomes a variant of `Kernel`.

use std::path::Path;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=sources");
    let files = fs::read_dir("sources").expect("the crate has its sources");
    let mut paths: Vec<_> = files.map(|file| file.expect("a source is listed").path()).collect();
    paths.sort();
    let read = |path| fs::read_to_string(path).expect("a source is text");
    let source: String = paths.iter().map(read).collect();

    // A kernel that each dialect defines in its own way is listed once.
    let mut kernels: Vec<_> = source.lines().filter_map(kernel).collect();
    kernels.sort_unstable();
    kernels.dedup();
    let mut code = kernel_enum(&kernels);
    for rest in source.split("\nstruct ") {
        let (name, rest) = rest.split_once(" {\n").unwrap_or_default();
        if name.ends_with("Args") && !name.contains(' ') {
            let (body, _) = rest.split_once("\n};").expect("a struct ends");
            code += &arguments_struct(name, body, &kernels);
        }
    }
    let out = env::var_os("OUT_DIR").expect("cargo runs this");
    fs::write(Path::new(&out).join("kernels.rs"), code).expect("OUT_DIR is writable");
}

/// The name and the struct in a line such as `KERNEL(256) embed(EmbedArgs p) {`.
fn kernel(line: &str) -> Option<(&str, &str)> {
    let signature = line.strip_prefix("KERNEL(")?.split_once(" p) {").map(|(start, _)| start);
    let parsed = signature.and_then(|start| start.rsplit_once(' ')?.1.split_once('('));
    Some(parsed.unwrap_or_else(|| panic!("a kernel must take one struct named `p`: {line}")))
}

fn variant(kernel: &str) -> String {
    kernel.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

fn kernel_enum(kernels: &[(&str, &str)]) -> String {
    let list = |item: &dyn Fn(&str) -> String| -> String {
        kernels.iter().map(|&(name, _)| item(name) + ",\n").collect()
    };
    let variants = list(&|name| format!("/// `{name}` in `sources/`.\n{}", variant(name)));
    let all = list(&|name| format!("Self::{}", variant(name)));
    let names = list(&|name| format!("c\"{name}\""));
    format!(
        "/// An entry point of the kernels' source.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kernel {{ {variants} }}
        impl Kernel {{
            /// Every kernel, in the order of the discriminants.
            pub const ALL: &[Self] = &[{all}];
            const NAMES: &[&CStr] = &[{names}];
        }}\n"
    )
}

/// The Rust struct for the C struct `name`. A line of `body` is `type field, field;` or a comment.
fn arguments_struct(name: &str, body: &str, kernels: &[(&str, &str)]) -> String {
    let (mut fields, mut writes) = (String::new(), String::new());
    for line in body.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
        let declaration = line.trim_end_matches(';').replace(", ", ",");
        let (c_type, names) = declaration.rsplit_once(' ').unwrap_or_default();
        let rust_type = match c_type {
            "int" => "i32",
            "unsigned" => "u32",
            "float" => "f32",
            "Wide" => "u64",
            pointer if pointer.ends_with('*') && !names.contains(',') => "u64",
            _ => panic!("{name} has a field of a type that Rust can't share: {line}"),
        };
        for field in names.split(',') {
            fields += &format!("/// `{c_type} {field}`.\npub {field}: {rust_type},\n");
            writes += &format!("block.put(offset_of!(Self, {field}), self.{field}.to_ne_bytes());");
        }
    }
    let takers = kernels.iter().filter(|&&(_, arguments)| arguments == name);
    let takers: String = takers.map(|(name, _)| format!("Kernel::{},", variant(name))).collect();
    format!(
        "/// `{name}` in `sources/`. A pointer is an address on the GPU.
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub struct {name} {{ {fields} }}
        const _: () = assert!(size_of::<{name}>() <= size_of::<ArgumentBytes>());
        impl Arguments for {name} {{
            const KERNELS: &[Kernel] = &[{takers}];
            fn bytes(&self) -> ArgumentBytes {{
                let mut block = ArgumentBytes::default();
                {writes}
                block
            }}
        }}\n"
    )
}
