//! Downloads, from a mock of the hub that serves the fixtures.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use crate::support::{command, fixture, printed, refusal};

fn serve(mut stream: TcpStream) -> std::io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let words: Vec<&str> = request.first().map_or("", String::as_str).split(' ').collect();
    let (status, name, body) = match words[..] {
        [_, path, _] => {
            let file = path.replace("/test/tiny/resolve/main/", "tiny/");
            let file = file.replace("/test/gguf/resolve/main/", "");
            match std::fs::read(fixture(&file)) {
                Ok(body) => ("200 OK", file.replace('/', "-"), body),
                Err(_) => ("404 Not Found", String::new(), Vec::new()),
            }
        }
        _ => return Ok(()),
    };
    write!(stream, "HTTP/1.1 {status}\r\nconnection: close\r\netag: \"{name}\"\r\n")?;
    write!(stream, "x-repo-commit: {:040}\r\ncontent-length: {}\r\n\r\n", 1, body.len())?;
    if words[0] == "GET" { stream.write_all(&body) } else { Ok(()) }
}

/// The command, with a hub of its own and this cache.
fn with_hub(model: &str, cache: &TempDir) -> Command {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    std::thread::spawn(move || hub.incoming().flatten().for_each(|stream| _ = serve(stream)));
    let mut command = command();
    command.args(["Hi", "--tokens", "3", "--model", model]).env("HF_ENDPOINT", endpoint);
    command.env("HF_HOME", cache.path()).env("HF_HUB_CACHE", cache.path()).env_remove("HF_TOKEN");
    command
}

#[test]
fn shards_and_gguf_files_come_from_the_hub_and_then_from_its_cache() {
    for (remote, local) in [("test/tiny", "tiny"), ("test/gguf/mixed.gguf", "mixed.gguf")] {
        let cache = tempfile::tempdir().unwrap();
        let offline = || with_hub(remote, &cache).env("HF_HUB_OFFLINE", "1").output().unwrap();
        let text = printed(with_hub(&fixture(local), &cache).output().unwrap());
        assert!(refusal(offline()).contains("cannot be fetched"));
        assert_eq!(printed(with_hub(remote, &cache).output().unwrap()), text);
        assert_eq!(printed(offline()), text);
    }
}

#[test]
fn a_model_that_the_hub_lacks_is_named() {
    let error = refusal(with_hub("no/such", &tempfile::tempdir().unwrap()).output().unwrap());
    assert!(error.contains("`no/such` is no file or folder, and its config.json"), "{error}");
}
