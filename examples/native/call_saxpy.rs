//! Calls a winner of examples/saxpy on the CPU. docs/http.md says how to fetch its library and its symbol.
//!   rustc --edition 2021 call_saxpy.rs && ./call_saxpy ./winner.so SYMBOL
use std::ffi::{c_char, c_int, c_void, CStr, CString};

/// Every winner has this signature, whatever its source declares.
type Winner = unsafe extern "C" fn(args: *mut *mut c_void);

const N: usize = 1024;
const RTLD_NOW: c_int = 2;

/// 64 bytes is the most that a winner on the CPU asks for.
#[repr(C, align(64))]
struct Aligned([f32; N]);

// Declared here so that the example needs no crate. `libloading` does the same.
extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlerror() -> *const c_char;
}

fn load(path: &CStr, name: &CStr) -> Result<Winner, String> {
    unsafe {
        let library = dlopen(path.as_ptr(), RTLD_NOW);
        let symbol = if library.is_null() { library } else { dlsym(library, name.as_ptr()) };
        if symbol.is_null() {
            return Err(CStr::from_ptr(dlerror()).to_string_lossy().into_owned());
        }
        Ok(std::mem::transmute::<*mut c_void, Winner>(symbol))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words = std::env::args().skip(1).map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let [path, name] = &words[..] else {
        return Err("usage: call_saxpy LIBRARY SYMBOL".into());
    };
    let saxpy = load(path, name)?;
    let mut x = Aligned(std::array::from_fn(|i| i as f32));
    let mut y = Aligned([1.0; N]);

    // The set's arguments, in order: an array as its address, and a scalar as a pointer to the set's dtype.
    let (mut alpha, mut n) = (2.0f32, N as i32);
    let mut args: [*mut c_void; 4] =
        [y.0.as_mut_ptr().cast(), x.0.as_mut_ptr().cast(), (&raw mut alpha).cast(), (&raw mut n).cast()];
    unsafe { saxpy(args.as_mut_ptr()) };

    println!("y[0] = {}, y[{}] = {}", y.0[0], N - 1, y.0[N - 1]);
    Ok(())
}
