//! Both of DX12's compilers accept every form of every shader, with the options that wgpu gives them.

use std::ffi::{CString, c_void};

use naga::back::hlsl::ShaderModel;
use windows::Win32::Graphics::Direct3D::Dxc::{
    CLSID_DxcCompiler, DXC_ARG_ENABLE_STRICTNESS, DXC_CP_UTF8, DxcBuffer, IDxcCompiler3, IDxcResult,
};
use windows::Win32::Graphics::Direct3D::Fxc::{D3DCOMPILE_ENABLE_STRICTNESS, D3DCompile};
use windows::core::{GUID, HRESULT, HSTRING, Interface, PCSTR, PCWSTR, s, w};

use super::translation::all_forms;

type Complaint = String;

/// # Safety
/// `bytes` must be readable at `start`.
unsafe fn text_at(start: *mut c_void, bytes: usize) -> String {
    // SAFETY: the caller vouches for the range.
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(start.cast(), bytes) }).into_owned()
}

fn with_fxc((text, entry): &(String, String)) -> Result<(), Complaint> {
    let entry = CString::new(entry.as_str()).unwrap();
    let mut code = None;
    let mut errors = None;
    // SAFETY: the strings outlive the call, and a blob holds as many bytes as it says.
    unsafe {
        let outcome = D3DCompile(
            text.as_ptr().cast(),
            text.len(),
            None,
            None,
            None,
            PCSTR(entry.as_ptr().cast()),
            s!("cs_5_1"),
            D3DCOMPILE_ENABLE_STRICTNESS,
            0,
            &raw mut code,
            Some(&raw mut errors),
        );
        outcome.map_err(|error| {
            errors.map_or(error.to_string(), |blob| text_at(blob.GetBufferPointer(), blob.GetBufferSize()))
        })
    }
}

/// From the DLL that `GPUMEM_DXC` names, which stays loaded.
fn load_dxc() -> IDxcCompiler3 {
    type CreateInstance = unsafe extern "system" fn(*const GUID, *const GUID, *mut *mut c_void) -> HRESULT;
    let path = std::env::var_os("GPUMEM_DXC").expect("GPUMEM_DXC names dxcompiler.dll");
    let mut compiler = std::ptr::null_mut();
    // SAFETY: this is the signature that dxcapi.h declares, and the interface is the one asked for.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(path).unwrap()));
        let create = library.get::<CreateInstance>(b"DxcCreateInstance").unwrap();
        create(&CLSID_DxcCompiler, &IDxcCompiler3::IID, &raw mut compiler).unwrap();
        IDxcCompiler3::from_raw(compiler)
    }
}

fn with_dxc(compiler: &IDxcCompiler3, (text, entry): &(String, String)) -> Result<(), Complaint> {
    let entry = HSTRING::from(entry);
    let arguments =
        [w!("-E"), PCWSTR(entry.as_ptr()), w!("-T"), w!("cs_6_0"), w!("-HV"), w!("2018"), DXC_ARG_ENABLE_STRICTNESS];
    let source = DxcBuffer { Ptr: text.as_ptr().cast(), Size: text.len(), Encoding: DXC_CP_UTF8.0 };
    // SAFETY: the strings outlive the call, and a blob holds as many bytes as it says.
    unsafe {
        let result: IDxcResult = compiler.Compile(&source, Some(&arguments), None).unwrap();
        result.GetStatus().unwrap().ok().map_err(|_| {
            let errors = result.GetErrorBuffer().unwrap();
            text_at(errors.GetBufferPointer(), errors.GetBufferSize())
        })
    }
}

#[test]
#[ignore = "needs Microsoft's FXC on the path, and GPUMEM_DXC"]
#[expect(clippy::print_stdout, reason = "the manual's figures come from here")]
fn fxc_and_dxc_compile_every_form() {
    let dxc = load_dxc();
    let broken = ("[numthreads(1, 1, 1)] void main() { undeclared(); }".into(), "main".into());
    assert!(with_fxc(&broken).unwrap_err().contains("undeclared"));
    assert!(with_dxc(&dxc, &broken).unwrap_err().contains("undeclared"));

    let forms = all_forms();
    let mut complaints = Vec::new();
    for form in &forms {
        let by_dxc = with_dxc(&dxc, &form.hlsl(ShaderModel::V6_0));
        let by_fxc = if form.suits_fxc() { with_fxc(&form.hlsl(ShaderModel::V5_1)) } else { Ok(()) };
        for (compiler, outcome) in [("DXC", by_dxc), ("FXC", by_fxc)] {
            complaints.extend(outcome.err().map(|complaint| format!("{compiler}, {}: {complaint}", form.name)));
        }
    }
    println!("{} forms for DXC, and {} for FXC", forms.len(), forms.iter().filter(|form| form.suits_fxc()).count());
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
}
