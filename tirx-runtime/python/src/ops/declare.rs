//! Macros that declare the operations.

/// Declares a Python function for each `fn name(inputs => outputs; options) |device| body`, and
/// `add_to`, which adds them to a module. In the body each tensor is an `Operand`.
macro_rules! operations {
    ($(fn $name:ident($($input:ident),* => $($output:ident),+ $(; $($option:ident: $type:ty),*)?) |$dev:ident| $body:block)*) => {
        $(
            #[pyo3::pyfunction]
            #[allow(clippy::too_many_arguments)]
            fn $name<'py>(
                py: pyo3::Python<'py>,
                $($input: &pyo3::Bound<'py, pyo3::PyAny>,)*
                $($output: &pyo3::Bound<'py, pyo3::PyAny>,)+
                $($($option: $type),*)?
            ) -> pyo3::PyResult<()> {
                let tensors = [$((stringify!($input), $input, false),)* $((stringify!($output), $output, true)),+];
                super::operand::run(py, stringify!($name), &tensors, |$dev, operands| {
                    let [$($input,)* $($output),+] = operands else { unreachable!("there is one for each tensor") };
                    $body
                })
            }
        )*

        pub fn add_to(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<Vec<super::Signature>> {
            $(pyo3::types::PyModuleMethods::add_function(module, pyo3::wrap_pyfunction!($name, module)?)?;)*
            Ok(vec![$((
                stringify!($name),
                vec![$(stringify!($input)),*],
                vec![$(stringify!($output)),+],
                vec![$($((stringify!($option), stringify!($type))),*)?],
            )),*])
        }
    };
}

/// Evaluates `$body` with `$name` as the one of the types that `$operand` has.
macro_rules! with_type {
    ($name:ident in [$($type:ty),+] of $operand:ident => $body:expr) => {
        $(if $operand.has::<$type>() {
            type $name = $type;
            $body
        } else)+ {
            Err($operand.wrong_dtype(&[$(<$type as tirx_runtime::Element>::DTYPE),+]))
        }
    };
}
