//! With the `oneapi` feature, compiles `native/` with DPC++ and links oneMKL.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "oneapi")]
    oneapi::build();
}

#[cfg(feature = "oneapi")]
mod oneapi {
    use std::env;
    use std::path::PathBuf;

    pub fn build() {
        println!("cargo::rerun-if-changed=native");
        // Each of these `cxx` bridge modules includes the C++ sources of the functions that it
        // declares.
        let bridges = ["src/oneapi/shared.rs", "src/oneapi/native.rs", "src/oneapi/queue/ops.rs"];
        bridges.iter().for_each(|bridge| println!("cargo::rerun-if-changed={bridge}"));
        let mkl = path_in("MKLROOT").expect("MKLROOT must name oneMKL's folder: see docs/sycl.md");

        // Find the compiler in the same way as sycl-rs-sys does.
        let compiler = path_in("ONEAPI_CXX")
            .or_else(|| Some(path_in("CMPLR_ROOT")?.join("bin/icpx")))
            .unwrap_or_else(|| "icpx".into());

        let mut native = cxx_build::bridges(bridges);
        native.compiler(compiler).std("c++17").opt_level(2).debug(false);
        native.flag("-isystem").flag(mkl.join("include")).define("MKL_ILP64", None);
        // By default, DPC++ assumes that no number is infinite and that no kernel is launched over
        // 2³¹ work-items or more. These flags turn both assumptions off.
        native.flags(["-fsycl", "-ffp-model=precise", "-fno-sycl-id-queries-fit-in-int"]);
        let objects = native.compile_intermediates();

        // Rust's linker can't link device code, so DPC++ first links the kernels into a plain
        // object.
        let kernels = objects[0].with_file_name("kernels.o");
        let mut link = native.get_compiler().to_command();
        link.args(["-fsycl-link", "-fsycl-device-code-split=off"]).args(&objects);
        let status = link.arg("-o").arg(&kernels).status().expect("the compiler has just run");
        assert!(status.success(), "{link:?} failed");

        // No code refers to `kernels.o`, which registers its kernels when the program starts. So
        // the linker must be told to keep the whole archive.
        let mut archive = cc::Build::new();
        archive.objects(objects).object(kernels).link_lib_modifier("+whole-archive");
        archive.compile("laneway-sycl-native");

        println!("cargo::rustc-link-search=native={}", mkl.join("lib").display());
        for library in ["sycl_blas", "intel_ilp64", "tbb_thread", "core"] {
            println!("cargo::rustc-link-lib=mkl_{library}");
        }
    }

    fn path_in(variable: &str) -> Option<PathBuf> {
        println!("cargo::rerun-if-env-changed={variable}");
        env::var_os(variable).map(PathBuf::from)
    }
}
