//! What the simulator says about kernels written in Rust: faults by name and line, and profiles.

use tirx_examples::matmul::matmul_pipelined;
use tirx_runtime::{Error, prelude::*, sim};

const LOAD: u32 = line!() + 10;

/// Whether it has its barrier depends on an argument, so the compiler cannot refuse it.
#[kernel(grid = [1])]
fn mirror(careful: bool, x: &[f16], y: &mut [f16]) {
    let tile = shared_tensor::<f16>([2, 32, 128]);
    store_shared(tile[1], load_global(global_view(x, [32, 128]), [0, 0], [32, 128]));
    if careful {
        sync();
    }
    store_global(global_view(y, [128, 32]), load_shared(transpose(tile[1])), [0, 0]);
}

#[test]
fn a_race_names_its_element_and_both_lines() {
    let dev = Device::sim(Target::Sm80);
    let x = dev.upload(&Vec::from_iter((0..4096).map(f16::from_bits))).unwrap();
    let mut y = dev.zeros(4096).unwrap();
    let Err(Error::Sim(sim::Error::Fault(fault))) = mirror(&dev, false, &x, &mut y) else {
        panic!("the race is not reported");
    };
    println!("{fault}");
    let other = fault.other.as_ref().unwrap();
    assert_eq!(fault.kind, sim::FaultKind::Race);
    let lines = [&fault.site, &other.site].map(|site| site.source.clone().unwrap());
    assert!(lines.iter().all(|(file, _)| file.ends_with("reports.rs")));
    assert_eq!(lines.map(|line| line.1), [LOAD, LOAD - 4]);
    let element = fault.element.as_ref().unwrap();
    let [1, row, column] = element.index[..] else { panic!("{element}") };
    // Threads store eight elements each, in order.
    assert_eq!(
        (&*element.tensor, i64::from(other.thread[0])),
        ("tile", (row * 128 + column) / 8 % 128)
    );

    mirror(&dev, true, &x, &mut y).unwrap();
    assert_eq!(y.to_vec().unwrap()[1].to_bits(), 128);
}

#[test]
fn a_profile_counts_the_work_of_a_matmul() {
    let (dev, side) = (Device::sim(Target::Sm80), 256);
    let [a, b, mut c] = [(); 3].map(|()| dev.zeros::<f16>(side * side).unwrap());
    let profile = dev
        .profile(|| matmul_pipelined::<f16, false>(&dev, side, side, side, &a, &b, &mut c))
        .unwrap();
    println!("{profile}");
    let (side, total) = (side as u64, profile.total());
    let matrix = 2 * side * side;
    assert_eq!(total.tensor_flops, 2 * side.pow(3));
    // With tiles of 128, each factor is read twice.
    assert_eq!((total.bytes_used, profile.distinct_bytes), (5 * matrix, 3 * matrix));
    assert_eq!(profile.lines.values().filter(|work| work.tensor_flops > 0).count(), 1);
}
