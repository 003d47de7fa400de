//! The complaints of DX12's compilers, without the lines of HLSL that the user never wrote.

use crate::gpu::Error;
use crate::shader::HOW_TO_GET_DXC;

/// A plain error, if `dump` is wgpu's account of a refusal by FXC or DXC.
pub(super) fn explain(kernel: &str, dump: &str) -> Option<Error> {
    let (compiler, remedy, output) =
        match (dump.split_once("FXC D3DCompile error"), dump.split_once("DXC compile error")) {
            (Some((_, output)), _) => {
                ("DX12's old compiler FXC", format!("Rewrite that part, or {HOW_TO_GET_DXC}"), output)
            }
            (_, Some((_, output))) => {
                ("DX12's compiler DXC", "Rewrite that part, or set WGPU_BACKEND=vulkan".into(), output)
            }
            _ => return None,
        };
    // wgpu's lines have been joined with colons. Each complaint is `place: error[ code]: sentence`.
    let pieces: Vec<&str> = output.split(": ").collect();
    let mut causes = Vec::new();
    for pair in pieces.windows(2).filter(|pair| pair[0] == "error" || pair[0].starts_with("error X")) {
        let cause = pair[1].trim_end_matches(['.', '\0', ' ']);
        if !causes.contains(&cause) {
            causes.push(cause);
        }
    }
    (!causes.is_empty()).then(|| Error::Compile { kernel: kernel.into(), compiler, cause: causes.join("; "), remedy })
}

#[cfg(test)]
mod tests {
    use super::explain;

    #[test]
    fn only_the_compilers_own_sentences_are_kept() {
        let fxc = "In Device::create_compute_pipeline, label = 'main': Internal error in COMPUTE shader: \
            FXC D3DCompile error (Call failed. (0x80004005)): C:\\app\\main(9,1-4): warning X3556: slow: \
            C:\\app\\main(18,5-12): error X3695: race condition writing to shared memory detected.: \0";
        assert_eq!(
            explain("main", fxc).unwrap().to_string(),
            "`main` is valid WGSL, but DX12's old compiler FXC refuses it: race condition writing to shared memory \
             detected. Rewrite that part, or put DXC's dxcompiler.dll beside the program or on the PATH"
        );
        let dxc = "DXC compile error: main:7:5: error: loop must have a break: while(true) {: ^";
        assert!(explain("main", dxc).unwrap().to_string().contains("DXC refuses it: loop must have a break. Rewrite"));
        assert!(explain("main", "error: Buffer is destroyed").is_none());
    }
}
