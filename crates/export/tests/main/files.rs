use crate::harness::Bench;
use parquet::file::reader::{FileReader, SerializedFileReader};
use std::fs;
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use weir_types::error;

fn names(bench: &Bench, directory: &str) -> Vec<String> {
    bench.found(directory).into_keys().filter(|name| !name.ends_with(".weir-export")).collect()
}

#[test]
fn the_bytes_are_the_same_on_any_number_of_threads() {
    let mut bench = Bench::of_texts((0..3000).map(|n| n % 7));
    for parameters in ["", "format=json&compression=gzip", "format=parquet"] {
        let outputs = [1, 2, 9].map(|threads| {
            bench.threads = threads;
            bench.bytes(parameters)
        });
        assert!(outputs.iter().all(|bytes| *bytes == outputs[0]));
    }
    assert_eq!(bench.text(""), (0..3000).map(|n| format!("{n}|{}\n", n % 7)).collect::<String>());
}

#[test]
fn a_failure_or_a_cancel_leaves_the_earlier_export_and_nothing_else() {
    let mut bench = Bench::of_texts(0..1000);
    bench.run("path=file").and(bench.run("path=set&maxfilesize=1000")).unwrap();
    let before = bench.found("");
    let all =
        ["path=file&overwrite=true", "path=set&maxfilesize=900&overwrite=true", "path=new/er/file", "path=new/set/"];
    all.iter().for_each(|parameters| drop(bench.stage(parameters).unwrap()));
    bench.batches[7] = Err(error!(Query, "row 700 is bad"));
    all.iter().for_each(|parameters| bench.refuses(parameters, "row 700 is bad"));
    bench.cancel = true.into();
    all.iter().for_each(|parameters| bench.refuses(parameters, "cancelled"));
    assert_eq!(bench.found(""), before);
}

#[test]
fn what_exists_is_refused_even_if_it_comes_late() {
    let bench = Bench::of_texts(["a"]);
    for parameters in ["path=file", "path=set/"] {
        let slower = bench.stage(parameters).unwrap();
        bench.run(parameters).unwrap();
        assert!(slower.publish().unwrap_err().message.contains("already exists"));
        bench.refuses(parameters, "already exists; overwrite=true replaces");
    }
    bench.refuses("path=file&maxfilesize=99&overwrite=true", "is a file, and a directory is needed");
    symlink("nowhere", bench.path("dangling")).unwrap();
    bench.refuses("path=dangling&overwrite=true", "not a plain file");
    fs::create_dir(bench.path("empty")).unwrap();
    bench.run("path=empty").unwrap();
    assert_eq!(names(&bench, ""), ["dangling", "empty/part-000000.csv", "file", "set/part-000000.csv"]);
}

#[test]
fn overwriting_replaces_the_set_and_touches_nothing_else() {
    let mut bench = Bench::of_texts(["a", "b", "c"]);
    bench.shape.partition_by = vec![1];
    bench.run("path=out").unwrap();
    for mine in ["out/v=a/part-000007.csv", "out/notes", "outside"] {
        fs::write(bench.path(mine), "mine").unwrap();
    }
    let listing = fs::read_to_string(bench.path("out/.weir-export")).unwrap();
    fs::write(bench.path("out/.weir-export"), listing.replace('[', r#"["../outside","#)).unwrap();
    bench.batches = Bench::of_texts(["c", "d"]).batches;
    bench.run("path=out&overwrite=true&format=json").unwrap();
    let expected = ["notes", "v=a/part-000007.csv", "v=c/part-000000.json", "v=d/part-000000.json"];
    assert_eq!(names(&bench, "out"), expected);
    assert!(bench.path("outside").exists());

    fs::write(bench.path("out/v=d/part-000000.csv"), "mine").unwrap();
    symlink("..", bench.path("out/v=e")).unwrap();
    let before = bench.found("");
    bench.refuses("path=out&overwrite=true", "v=d/part-000000.csv is in the way");
    bench.batches = Bench::of_texts(["e"]).batches;
    bench.refuses("path=out&overwrite=true", "v=e is in the way");
    assert_eq!(bench.found(""), before);
}

#[test]
fn modes_follow_the_umask_or_what_is_replaced() {
    let bench = Bench::of_texts(["a"]);
    let mode = |name| bench.path(name).metadata().unwrap().permissions().mode() & 0o777;
    bench.run("path=up/set/").and(bench.run("path=file")).unwrap();
    assert_eq!(["up", "up/set", "up/set/part-000000.csv", "file"].map(mode), [0o750, 0o750, 0o640, 0o640]);
    for name in ["up/set", "file"] {
        fs::set_permissions(bench.path(name), PermissionsExt::from_mode(0o700)).unwrap();
        bench.run(&format!("path={name}&overwrite=true")).unwrap();
        assert_eq!(mode(name), 0o700);
    }
}

#[test]
fn no_partition_value_leaves_the_directory_or_meets_another() {
    let values = ["../../x", "..", "", "<null>", "__HIVE_DEFAULT_PARTITION__", "null", "a b%2F\n", "Тверь", ".."];
    let mut bench = Bench::of_texts(values);
    (bench.shape.written, bench.shape.partition_by) = (vec![0], vec![1]);
    bench.run("path=out").unwrap();
    let found = bench.found("").into_iter().skip(1);
    let found: Vec<_> = found.map(|(name, text)| name.replace("part-000000.csv", &text.replace('\n', " "))).collect();
    #[rustfmt::skip]
    assert_eq!(found, [
        "out/v=%5F_HIVE_DEFAULT_PARTITION__/4 ", "out/v=%6Eull/5 ", "out/v=..%2F..%2Fx/0 ", "out/v=../1 8 ", "out/v=/2 ",
        "out/v=__HIVE_DEFAULT_PARTITION__/3 ", "out/v=a%20b%252F%0A/6 ", "out/v=Тверь/7 ",
    ]);
    bench.batches = Bench::of_texts(["/".repeat(90)]).batches;
    bench.refuses("path=long", "longer than 255 bytes");
}

#[test]
fn many_partitions_each_get_their_rows_in_order() {
    let mut bench = Bench::of_texts((0..5000).map(|n| n % 500));
    (bench.shape.partition_by, bench.job_bytes) = (vec![1], 10_000);
    assert_eq!(bench.run("path=out&header=true").unwrap(), 500);
    let found = bench.found("out");
    for value in 0..500 {
        let rows: String = (value..5000).step_by(500).map(|n| format!("{n}|{value}\n")).collect();
        assert_eq!(found[&format!("v={value}/part-000000.csv")], format!("n|v\n{rows}"));
    }
}

#[test]
fn files_stay_under_the_maximum_size_and_each_stands_alone() {
    let mut bench = Bench::of_texts((0..4000u64).map(|n| n.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (n % 60)));
    let whole = bench.text("");
    for job_bytes in [300, 1 << 20] {
        bench.job_bytes = job_bytes;
        for format in ["header=true", "header=true&compression=gzip", "header=true&compression=zstd", "format=parquet"]
        {
            assert!(bench.run(&format!("path=set&overwrite=true&maxfilesize=4KB&{format}")).unwrap() > 5);
            let (mut joined, mut rows) = (String::new(), 0);
            for name in names(&bench, "set") {
                let (bytes, mut text) = (fs::read(bench.path("set").join(&name)).unwrap(), String::new());
                assert!(bytes.len() <= 4000, "{name} has {} bytes", bytes.len());
                match name.rsplit('.').next().unwrap() {
                    "gz" => _ = flate2::read::MultiGzDecoder::new(&*bytes).read_to_string(&mut text).unwrap(),
                    "zst" => text = String::from_utf8(zstd::decode_all(&*bytes).unwrap()).unwrap(),
                    "csv" => text = String::from_utf8(bytes).unwrap(),
                    _ => {
                        let file = SerializedFileReader::new(bytes::Bytes::from(bytes)).unwrap();
                        rows += file.get_row_iter(None).unwrap().flatten().count();
                        continue;
                    }
                }
                joined += text.strip_prefix("n|v\n").unwrap();
            }
            assert!(joined == whole || rows == 4000, "{format}");
        }
    }
    bench.refuses("path=tiny&maxfilesize=100&format=parquet", "`maxfilesize` is too small");
}

#[test]
fn no_rows_still_make_a_valid_file() {
    let bench = Bench::of_texts([0; 0]);
    assert_eq!([bench.text(""), bench.text("header=true")], ["", "n|v\n"]);
    assert_eq!(flate2::read::MultiGzDecoder::new(&*bench.bytes("compression=gzip")).read(&mut [0]).unwrap(), 0);
    let file = SerializedFileReader::new(bytes::Bytes::from(bench.bytes("format=parquet"))).unwrap();
    assert_eq!(file.metadata().file_metadata().schema_descr().num_columns(), 2);
    bench.run("path=${nodeName}.${hostName}/${nodeName}.csv.gz").unwrap();
    assert!(fs::read(bench.path("n1.h1/n1.csv.gz")).unwrap().starts_with(b"\x1F\x8B"));
}
