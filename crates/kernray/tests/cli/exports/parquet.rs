use serde_json::{Value, json};

use super::*;

fn query(lab: &Lab, sql: &str) -> Value {
    let mut duckdb = lab.command(downloaded("duckdb/run/duckdb"), "-json -c");
    // Nothing is to be fetched, whatever this build lacks.
    let sql = format!("SET autoinstall_known_extensions = false; {sql}");
    serde_json::from_str(&output_of(duckdb.arg(sql))).unwrap()
}

fn counts(lab: &Lab, key: &str, from: &str) -> Counts {
    let rows = query(lab, &format!("SELECT {key} AS key, count(*) AS n FROM {from} GROUP BY ALL"));
    let entry = |row: &Value| (row["key"].as_str().unwrap().into(), row["n"].as_u64().unwrap());
    rows.as_array().unwrap().iter().map(entry).collect()
}

#[test]
#[ignore = "needs DuckDB"]
fn several_files_together_have_the_samples_that_report_gives() {
    let lab = example::lab();
    for cpu in [0, 1] {
        lab.output(&format!("export --format parquet -o {cpu}.parquet --cpu {cpu} {EXAMPLE}"));
    }
    let key = "concat_ws(' ', machine, mode, comm, dso, stack[1])";
    let expected = reported(&lab, "", &["machine", "mode", "comm", "dso"]);
    assert_eq!(counts(&lab, key, "'*.parquet'"), expected);

    let report = lab.report(EXAMPLE);
    let period: u64 = report.rows().map(|row| row["period"].as_u64().unwrap()).sum();
    let sql = "SELECT hostname, sum(period)::BIGINT AS period, count(reason) AS unnamed, \
               count(sym) AS named FROM '*.parquet' GROUP BY ALL";
    let (unnamed, named) = (report.unnamed(), report.samples() - report.unnamed());
    let expected =
        json!({ "hostname": "labhost", "period": period, "unnamed": unnamed, "named": named });
    assert_eq!(query(&lab, sql), json!([expected]));
}

#[test]
#[ignore = "needs DuckDB and binutils"]
fn a_stack_has_its_inlined_functions_and_what_is_unknown_is_null() {
    let lab = inlining_lab();
    lab.output("export --format parquet -o out.parquet --symbols-from kernel.elf log");
    let sql = "SELECT DISTINCT array_to_string(stack, ' ') AS stack, parse_filename(file) AS file, \
               line, cpu, tid, hostname FROM 'out.parquet'";
    let expected = json!({
        "stack": "inner outer _start", "file": "code.c", "line": 2,
        "cpu": 0, "tid": null, "hostname": null,
    });
    assert_eq!(query(&lab, sql), json!([expected]));
}

/// More rows than a group holds, and more names than one byte can number.
#[test]
#[ignore = "needs DuckDB"]
fn a_long_table_has_every_row_in_order() {
    const ROWS: u64 = 70_000;
    let names: Vec<_> = (0..300).map(|number| format!("f{number}")).collect();
    let kernel = program_at(X86_64, KERNEL_TEXT, &Vec::from_iter(names.iter().map(|it| &it[..])));
    let mut stream = Kray::new(probe_header());
    for row in 0..ROWS {
        let callers = &[KMAIN; 2][..row as usize % 3];
        stream.samples(1, kernel_at(KMAIN + row % 300 * 0x100), callers);
    }
    let lab = stream.lab().with("kernel.elf", kernel.build_id(BUILD).file());
    lab.output("export --format parquet -o out.parquet --symbols-from kernel.elf");
    let key = format!(
        "(stack[1] = sym AND sym = 'f' || n % 300 AND len(stack) = n % 3 + 1 \
         AND address = {KMAIN} + n % 300 * 256 AND time - start = n * 1000)::TEXT"
    );
    let from = "(SELECT *, file_row_number AS n, min(time) OVER () AS start FROM 'out.parquet')";
    assert_eq!(counts(&lab, &key, from), Counts::from([("true".into(), ROWS)]));

    lab.output("export --format parquet -o none.parquet --symbols-from kernel.elf --cpu 9");
    assert_eq!(query(&lab, "SELECT count(sym) AS n FROM 'none.parquet'"), json!([{ "n": 0 }]));
}

#[test]
#[ignore = "needs DuckDB"]
fn hostile_names_are_kept_as_they_are() {
    let lab = hostile_lab();
    lab.output("export --format parquet -o out.parquet --symbols-from program");
    let expected = hex(HOSTILE.replace('~', "\u{fffd}").as_bytes());
    for column in ["sym", "comm", "dso", "stack[1]"] {
        let found = counts(&lab, &format!("lower(hex({column}))"), "'out.parquet'");
        assert_eq!(found, Counts::from([(expected.clone(), 3)]), "{column}");
    }
}

#[test]
#[ignore = "needs DuckDB"]
fn a_tracepoints_fields_are_a_map_which_is_empty_for_other_events() {
    let lab = crate::tracepoints::lab();
    lab.output("export --format parquet -o traced.parquet --kallsyms kallsyms");
    lab.write("perf.data", LINUX.recording().samples(4, in_kernel(LINUX.text)).file());
    lab.output("export --format parquet -o plain.parquet");
    let key = "concat_ws(' ', cardinality(labels), labels['state'], labels['site'])";
    let expected = [("0", 4), ("6 R+ vfs_read", 3), ("6 S|D vfs_read", 2), ("6 S|0x4 0x10", 1)];
    assert_eq!(counts(&lab, key, "'*.parquet'"), expected.map(|(key, n)| (key.into(), n)).into());
}
