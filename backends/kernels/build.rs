//! Generates the Rust side of the kernels from `sources/`, so that a kernel is declared only there.
//!
//! Each `struct …Args` becomes a `repr(C)` struct with the same fields, and each line that starts
//! with `KERNEL(` becomes a variant of `Kernel`. `sources/basics.cuh` has the macro's definition.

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
    let (mut code, mut macros) = (kernel_enum(&kernels), String::new());
    for rest in source.split("\nstruct ") {
        let (name, rest) = rest.split_once(" {\n").unwrap_or_default();
        if name.ends_with("Args") && !name.contains(' ') {
            let (body, _) = rest.split_once("\n};").expect("a struct ends");
            let fields = fields(body);
            code += &arguments_struct(name, &fields, &kernels);
            macros += &field_macros(name, &fields);
        }
    }
    let out = env::var_os("OUT_DIR").expect("cargo runs this");
    for (file, text) in [("kernels.rs", code), ("fields.cuh", macros)] {
        fs::write(Path::new(&out).join(file), text).expect("OUT_DIR is writable");
    }
}

/// The name and the struct in a line such as `KERNEL(embed, EmbedArgs, 256) {`.
fn kernel(line: &str) -> Option<(&str, &str)> {
    let mut words = line.strip_prefix("KERNEL(")?.split(", ");
    words.next().zip(words.next())
}

/// The C type and the name of each field. A line of `body` is `type name, name;` or a comment.
fn fields(body: &str) -> Vec<(&str, &str)> {
    let mut fields = Vec::new();
    for line in body.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
        let mut names = line.trim_end_matches(';').split(", ");
        let (c_type, first) = names.next().and_then(|it| it.rsplit_once(' ')).unwrap_or_default();
        assert!(
            !c_type.ends_with('*') || !line.contains(','),
            "a pointer needs its own line: {line}"
        );
        fields.extend([first].into_iter().chain(names).map(|name| (c_type, name)));
    }
    fields
}

fn field_macros(name: &str, fields: &[(&str, &str)]) -> String {
    let parameters: Vec<_> = fields.iter().map(|(c_type, it)| format!("{c_type} {it}")).collect();
    let names: Vec<_> = fields.iter().map(|&(_, field)| field).collect();
    let (parameters, names) = (parameters.join(", "), names.join(", "));
    format!("#define {name}_PARAMETERS {parameters}\n#define {name}_FIELDS {names}\n")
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

fn arguments_struct(name: &str, c_fields: &[(&str, &str)], kernels: &[(&str, &str)]) -> String {
    let (mut fields, mut writes, count) = (String::new(), String::new(), c_fields.len());
    for (index, &(c_type, field)) in c_fields.iter().enumerate() {
        let rust_type = match c_type {
            "int" => "i32",
            "unsigned" => "u32",
            "float" => "f32",
            "Wide" => "u64",
            pointer if pointer.ends_with('*') => "u64",
            _ => panic!("Rust has no type for `{c_type} {field}` in {name}"),
        };
        fields += &format!("/// `{c_type} {field}`.\npub {field}: {rust_type},\n");
        writes +=
            &format!("all.put({index}, offset_of!(Self, {field}), self.{field}.to_ne_bytes());");
    }
    let takers = kernels.iter().filter(|&&(_, arguments)| arguments == name);
    let takers: String = takers.map(|(name, _)| format!("Kernel::{},", variant(name))).collect();
    format!(
        "/// `{name}` in `sources/`. A pointer is an address on the GPU.
        #[derive(Clone, Copy, Debug)]
        #[repr(C)]
        pub struct {name} {{ {fields} }}
        const _: () = assert!({count} <= MOST_ARGUMENTS);
        impl Arguments for {name} {{
            const KERNELS: &[Kernel] = &[{takers}];
            fn bytes(&self) -> ArgumentBytes {{
                let mut all = ArgumentBytes::ZERO;
                {writes}
                all
            }}
        }}\n"
    )
}
