//! The `kvplan` binary.

// A plan makes and frees several small values for each key, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    kvplan::run()
}
