//! Kernels that are compiled as the test runs.

use std::sync::Arc;

use tirx_jit::{CompileError, compile, load};
use tirx_runtime::{Arg, DType, Error, Generic, Refusal, prelude::*};

#[device]
mod steps {
    pub fn checked(value: usize, limit: usize) -> usize {
        assert!(value < limit, "the value is too large");
        value
    }
}

macro_rules! ramp_by {
    ($step:expr) => {
        #[kernel(grid = [y.len().div_ceil(BLOCK)], jit, uses(steps), with(T = [f32], START = [0]), config(BLOCK = [128, 256]))]
        fn ramp<T: Element, const BLOCK: usize, const START: usize>(limit: usize, y: &mut [T]) {
            const { assert!(START != 13, "that is unlucky") }
            let first = block_idx().x * BLOCK;
            let values = (arange::<usize>(BLOCK) + first) * $step + checked(START, limit);
            store_global(global_view(y, [y.len()]), values as T, [first]);
        }
    };
}

// The fragment must stay one operand.
ramp_by!(1 + 1);

#[test]
fn a_launcher_takes_values_that_are_not_listed() -> Result<(), Error> {
    for dev in [Device::open()?, Device::sim(Target::Sm80), Device::sim(Target::Sm100a)] {
        let (mut floats, mut bytes) = (dev.zeros::<f32>(3)?, dev.zeros::<u8>(3)?);
        ramp::<f32, 0>(&dev, 99, &mut floats)?;
        assert_eq!(floats.to_vec()?, [0.0, 2.0, 4.0]);
        ramp::<f32, 7>(&dev, 99, &mut floats)?;
        assert_eq!(floats.to_vec()?, [7.0, 9.0, 11.0]);
        ramp_kernel::launch_with::<u8, 5>(
            &dev,
            ramp_kernel::Config { block: 256 },
            99,
            &mut bytes,
        )?;
        assert_eq!(bytes.to_vec()?, [5, 7, 9]);
        assert!(
            ramp_kernel::Config::ALL.contains(&ramp_kernel::tune::<u8, 5>(&dev, 99, &mut bytes)?)
        );
    }
    Ok(())
}

#[test]
fn errors_and_failed_checks_keep_their_lines() -> Result<(), Error> {
    let dev = Device::open()?;
    let mut y = dev.zeros::<f32>(3)?;
    let failed =
        ramp::<f32, 7>(&dev, 7, &mut y).and_then(|()| dev.synchronize()).unwrap_err().to_string();
    assert!(failed.contains("jit.rs:11") && failed.ends_with("the value is too large"), "{failed}");

    let Err(Error::Compile { cause, .. }) = ramp::<f32, 13>(&dev, 99, &mut y) else {
        panic!("13 compiles")
    };
    let mistake = &cause.downcast_ref::<CompileError>().unwrap().mistakes[0];
    assert!(mistake.file.ends_with("jit.rs") && mistake.message.contains("unlucky"), "{mistake:?}");
    assert_eq!(mistake.line, 20);
    Ok(())
}

const FILL: &str = "#[kernel(grid = [1], warps = 1)]
fn fill<T: Float, const VALUE: u8>(y: &mut [T]) {
    y[thread_idx()] = VALUE as T;
}";

#[test]
fn text_is_compiled_once_for_each_value_and_target() -> Result<(), Box<dyn std::error::Error>> {
    let (dev, template) = (Device::open()?, compile(FILL, "fill.rs")?.remove(0));
    let values = |value| [Some(Generic::Type(DType::F64)), Some(Generic::Int(value))];
    let kernel = template.specialise(dev.target(), &values(200))?;
    assert!(Arc::ptr_eq(&kernel, &template.specialise(dev.target(), &values(200))?));
    assert!(template.cached(dev.target(), &values(201)).is_none());

    let mut y = dev.zeros::<f64>(32)?;
    kernel.launch(&dev, &kernel.spec().variants[0].with, None, &[y.arg_mut()])?;
    assert_eq!(y.to_vec()?, [200.0; 32]);

    let message = |values: [Option<Generic>; 2]| {
        template.specialise(dev.target(), &values).unwrap_err().mistakes.remove(0).message
    };
    assert_eq!(message(values(256)), "`VALUE` cannot be `256`");
    assert_eq!(message([Some(Generic::Type(DType::I8)), values(1)[1]]), "`T` cannot be `i8`");
    assert_eq!(message([values(1)[0], None]), "`VALUE` has no value");
    Ok(())
}

#[test]
fn a_device_gets_the_listed_targets_that_it_runs() -> Result<(), Box<dyn std::error::Error>> {
    let template =
        compile("#[kernel(grid = [1], targets = [sm_90, sm_90a])] fn idle(n: u8) {}", "idle.rs")?
            .remove(0);
    let targets = |device| {
        Vec::from_iter(
            template.specialise(device, &[]).unwrap().spec().variants.iter().map(|it| it.target),
        )
    };
    assert_eq!(
        [targets(Target::Sm90a), targets(Target::Sm120a)],
        [vec![Target::Sm90, Target::Sm90a], vec![Target::Sm90]]
    );
    let refused = template.specialise(Target::Sm80, &[])?.launch(
        &Device::sim(Target::Sm80),
        &[],
        None,
        &[Arg::scalar(0u8)],
    );
    assert!(
        matches!(refused, Err(Error::Refused { refusal, .. }) if matches!(*refusal, Refusal::NoTarget { .. }))
    );
    Ok(())
}

#[test]
fn errors_underline_their_tokens_in_any_file_however_it_is_saved() {
    let body = "#[kernel(grid = [1])]\nfn k<const N: usize>(y: &mut [f32]) {\n\t/* é */ y[0] = missing;\n}\n";
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("main.rs"), "\u{feff}mod inner;\r\n").unwrap();
    std::fs::write(folder.path().join("inner.rs"), body.replace('\n', "\r\n")).unwrap();
    let late = |templates: Vec<tirx_jit::Template>| {
        templates[0].specialise(Target::Sm80, &[Some(Generic::Int(1))]).unwrap_err()
    };
    let errors = [
        compile(&body.replace("<const N: usize>", ""), "inner.rs").unwrap_err(),
        compile(body, "inner.rs").map_or_else(|error| error, late),
        load(folder.path().join("main.rs")).map_or_else(|error| error, late),
    ];
    for error in errors {
        let (mistake, text) = (&error.mistakes[0], error.to_string());
        assert!(
            mistake.file.ends_with("inner.rs") && (mistake.line, mistake.column) == (3, 17),
            "{mistake:?}"
        );
        let lines = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.chars())));
        let source = lines.iter().position(|line| line.contains(&'é')).unwrap();
        let underlined = lines[source].iter().zip(&lines[source + 1]).filter(|pair| *pair.1 == '^');
        assert_eq!(String::from_iter(underlined.map(|pair| pair.0)), "missing", "{text}");
    }
    assert!(
        load(folder.path().join("none.rs")).unwrap_err().to_string().starts_with("cannot read")
    );
}
