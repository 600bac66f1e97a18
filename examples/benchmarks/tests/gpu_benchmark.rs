//! All of the GPU benchmark that needs no GPU: its kernels' results, its checks and its table.

use serde_json::json;
use tirx_benchmarks::Outcome;
use tirx_benchmarks::gpu::table::{self, Finding, Row, Times, Work};
use tirx_benchmarks::gpu::{self, Baseline, Bench, Comparison, Job, Launch, Settings};
use tirx_examples::reference::Deviation;
use tirx_runtime::prelude::*;

fn bench(target: Target, python: &str, script: &std::path::Path) -> Outcome<Bench> {
    let settings =
        Settings { rounds: 1, small: true, python: python.into(), script: script.into() };
    Bench::new(Device::sim(target), settings)
}

#[test]
fn every_line_is_right_on_the_simulator() -> Outcome {
    let mut benches =
        [Target::Sm90a, Target::Sm100a].map(|it| bench(it, "no-such-python", "".as_ref()).unwrap());
    for line in gpu::lines(&[])? {
        let rows = benches[usize::from(line.needs == Target::Sm100a)].run(line);
        let is_right = |row: &Row| matches!(row.finding, Finding::Verified | Finding::Missing(_));
        assert!(!rows.is_empty() && rows.iter().all(is_right), "{rows:#?}");
        assert!(rows.iter().any(|row| row.goal.is_some()), "{rows:#?}");
    }
    let blackwell = gpu::lines(&["black".into()])?;
    assert_eq!(benches[0].run(blackwell[0])[0].finding, Finding::OtherDevice(Target::Sm100a));
    assert!(gpu::lines(&["cheese".into()]).is_err());
    Ok(())
}

#[test]
fn an_estimate_is_labelled_and_stands_beside_any_measured_time() -> Outcome {
    let settings =
        Settings { rounds: 1, small: true, python: "none".into(), script: "none".into() };
    let rows =
        Bench::estimating("h100".parse()?, settings)?.run(gpu::lines(&["decode".into()])?[0]);
    let [row] = &rows[..] else { panic!("{rows:#?}") };
    assert!(
        row.to_string().contains("model of h100") && row.to_string().ends_with("an estimate"),
        "{row}"
    );

    let estimated =
        table::Estimated { work: Work::Flops(1e9), estimate: 3e-6, measured: Some(2e-6) };
    let words = estimated.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words, "2.000 3.000 500.0 TFLOP/s 1.500 base is an estimate");
    Ok(())
}

/// Stands in for `serve.py`. Its one way gives the job's first input, or fails if asked to.
const ECHO: &str = r#"
import json, shutil, sys
print('{"ok": null}', flush=True)
for request in map(json.loads, sys.stdin):
    if request.get("prepare") == "fail":
        answer = {"error": "as asked"}
    elif "prepare" in request:
        source, answer = request["tensors"][1]["path"], {"ok": ["echo"]}
    else:
        answer = {"ok": shutil.copy(source, request["path"])}
    print(json.dumps(answer), flush=True)
"#;

#[test]
fn wrong_and_unwritten_results_fail_whoever_gives_them() -> Outcome {
    let script = tempfile::NamedTempFile::new()?;
    std::fs::write(&script, ECHO)?;
    let mut bench = bench(Target::Sm80, "python3", script.path())?;
    // It looks at one element only, as checks look at samples.
    let check =
        |out: &[f32]| Deviation { largest: 0.0, of_bound: f64::from(out[0] - 1.0).abs() * 10.0 };
    let writes = |values: &'static [f32]| -> Launch<f32> {
        Box::new(move |out| Ok(out.slice_mut(..values.len()).copy_from_slice(values)?))
    };
    let mut findings = |ours, baselines: Vec<Baseline<'static, f32>>| -> Outcome<Vec<String>> {
        let baselines = baselines.into_iter().map(|baseline| (baseline, None)).collect();
        let before = vec![f32::NAN; 2];
        let comparison = Comparison {
            case: String::new(),
            work: Work::Any,
            before,
            check: &check,
            ours: writes(ours),
            baselines,
        };
        Ok(bench
            .run_comparison(comparison)?
            .iter()
            .map(|row| row.to_string()[76..].to_owned())
            .collect())
    };
    let wrong = "wrong result: errors of up to 0.000e0, and 10.000 times what rounding explains";
    assert_eq!(findings(&[2.0, 0.0], vec![Baseline::Copy(8)])?, [format!("FAILED: tirx: {wrong}")]);
    assert_eq!(findings(&[1.0], vec![])?, ["FAILED: tirx: element 1 is NaN, or was never written"]);

    let job = |name, values: &'static [f32]| {
        Baseline::Script("Python", Job::new(name, json!({}), &[values]))
    };
    let baselines = vec![
        Baseline::Library("idle", Ok(writes(&[]))),
        Baseline::Library("absent", Err("not installed".into())),
        job("echo", &[1.0, 5.0]),
        job("echo", &[2.0, 5.0]),
        job("echo", &[1.0]),
        job("fail", &[]),
    ];
    let expected = [
        "FAILED: idle: element 0 is NaN, or was never written",
        "tirx is right; no baseline: not installed",
        "right; not timed",
        &format!("FAILED: echo: {wrong}"),
        "FAILED: echo: it wrote 4 bytes, and not 8",
        "FAILED: Python: as asked",
    ];
    assert_eq!(findings(&[1.0, 0.0], baselines)?, expected);
    Ok(())
}

fn timed(ours: [f64; 5], theirs: [f64; 5], goal: f64) -> Row {
    let [ours, theirs] = [ours, theirs].map(|side| side.map(|micros| micros / 1e6).into());
    let finding = Finding::Timed(Times { work: Work::Flops(1e9), ours, theirs });
    Row {
        line: "line",
        case: "case".into(),
        baseline: "baseline".into(),
        goal: Some(goal),
        finding,
    }
}

#[test]
fn ratios_are_taken_round_by_round_and_judged_by_their_quartiles() {
    let row = |goal| timed([2.0, 4.0, 2.0, 8.0, 2.0], [2.2, 4.8, 0.2, 10.4, 20.0], goal);
    let words = row(1.0).to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(words, "line case baseline 2.000 4.800 500.0 TFLOP/s 1.200 1.100-1.300 1.00 met");
    let rows = [1.0, 1.15, 1.25, 1.35].map(row);
    assert_eq!(
        rows.each_ref().map(|row| row.verdict().unwrap()),
        ["met", "close", "close", "MISSED"]
    );
    assert!(table::summary(&rows).contains("1 met, 2 close, 1 missed"));
    assert_eq!(timed([f64::NAN; 5], [1.0; 5], 1.0).verdict(), None);
}

#[test]
fn a_mean_is_geometric_and_never_hides_a_failure() {
    let mut rows = vec![timed([1.0; 5], [8.0; 5], 0.0), timed([4.0; 5], [2.0; 5], 0.0)];
    assert!(Row::mean(&rows, 0.95).to_string().ends_with("2.000  2.000-2.000  0.95 met"));
    assert_eq!(table::exit_code(&rows), 0);
    rows.push(Row { finding: Finding::Missing(String::new()), ..Row::default() });
    assert_eq!((Row::mean(&rows, 0.95).verdict(), table::exit_code(&rows)), (None, 2));
    rows.push(Row { finding: Finding::Failed(String::new()), ..Row::default() });
    assert_eq!(table::exit_code(&rows), 1);
}
