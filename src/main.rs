fn main() -> std::process::ExitCode {
    hopd::cli::run()
}
