//! The `gpumem` command.

fn main() -> std::process::ExitCode {
    gpumem::cli::main()
}
