//! `load` against HTTP servers, each with a known ceiling.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::check::tls::{Authority, site};
use crate::lab::{Host, Lab, Run, lab, wait_until};
use crate::load_tests::summary;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

fn load(lab: &Lab, arguments: &str, status: i32) -> Value {
    summary(&lab.client.netdoc(&format!("--json load {arguments}")).expect(status))
}

/// With a thread for each connection. `answer` gets the request's number on it, and says whether to go on.
fn serve(
    host: &Host,
    port: u16,
    answer: impl Fn(u32, &mut TcpStream) -> bool + Send + Sync + 'static,
) {
    let (listener, answer) = (host.listen((host.addresses()[0], port), 1000), Arc::new(answer));
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let answer = answer.clone();
            thread::spawn(move || {
                let lines =
                    BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
                let mut heads = lines.filter(String::is_empty).zip(1..);
                heads.all(|(_, number)| answer(number, &mut stream))
            });
        }
    });
}

#[test]
#[ignore = "needs nginx"]
fn counts_agree_with_the_log_of_nginx() {
    lab(|lab| {
        Authority::new("ca").issue("site", |_| {});
        fs::write("/run/large", "x".repeat(300_000)).unwrap();
        let logged = "access_log /run/access.log short;";
        lab.server.nginx(
            80,
            &format!(
                "log_format short '$request_method $http_x_test $content_length';
             {} server {{ listen 80; listen [::]:80; keepalive_requests 7; {logged} root /run;
                 location = / {{ return 200 ok; }} location /large {{ ssi on; ssi_types *; }} }}",
                site(443, "site", logged)
            ),
        );
        let v6 = SocketAddr::new(lab.server.addresses()[1], 80);
        for (arguments, line) in [
            ("http://10.0.2.2/".to_owned(), "GET - -"),
            (format!("http://{v6}/ --short --rate 200"), "GET - -"),
            ("http://10.0.2.2/large".into(), "GET - -"),
            ("http://10.0.2.2/large -X HEAD --rate 300".into(), "HEAD - -"),
            ("http://10.0.2.2/ -X PUT -H X-Test:yes -d a=1 -d b=2".into(), "PUT yes 7"),
            ("https://10.0.2.2/ --cacert /run/ca.pem".into(), "GET - -"),
            ("https://10.0.2.2/ -k --short".into(), "GET - -"),
        ] {
            fs::write("/run/access.log", "").unwrap();
            let result = load(lab, &format!("{arguments} --connections 4 --for 700ms"), 0);
            let requests = result["requests"].as_u64().unwrap();
            assert!(requests > 0, "{arguments}: {result}");
            assert_eq!(result["statuses"], json!({"200": requests}), "{arguments}");
            let log = || fs::read_to_string("/run/access.log").unwrap();
            wait_until("the log", || log().lines().count() as u64 >= requests);
            assert_eq!(
                log(),
                format!("{line}\n").repeat(requests.try_into().unwrap()),
                "{arguments}"
            );
        }
        let untrusted = load(lab, "https://10.0.2.2/ --for 5s", 1);
        assert_eq!(untrusted["errors"], json!({"tls": 10}));
        assert!(untrusted["verdict"]["text"].as_str().unwrap().contains("netdoc check"));
    });
}

#[test]
fn errors_are_not_throughput() {
    lab(|lab| {
        let busy = b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n";
        serve(&lab.server, 80, |_, stream| stream.write_all(busy).is_ok());
        let result = load(lab, "http://me:secret@10.0.2.2/ --for 500ms", 1);
        assert!(result["requests"].as_u64() > Some(0));
        assert_eq!(result["statuses"], json!({"503": result["requests"]}));
        assert_eq!(
            (&result["throughput_per_s"], &result["latency_p50_ms"]),
            (&json!(0.0), &Value::Null)
        );
        assert_eq!(result["findings"][0]["id"], "http-error");
        assert_eq!(result["verdict"]["limit"], "errors");
        assert!(!result.to_string().contains("secret"));
        assert_eq!(load(lab, "http://10.0.2.2:81/", 1)["verdict"]["limit"], "connects-refused");
        serve(&lab.server, 22, |_, stream| stream.write_all(b"SSH-2.0-x\r\n").is_ok());
        assert_eq!(load(lab, "http://10.0.2.2:22/", 1)["errors"], json!({"not-http": 10}));
        serve(&lab.server, 82, |_, _| true);
        assert_eq!(
            load(lab, "http://10.0.2.2:82/ --for 500ms", 1)["errors"],
            json!({"timeout": 10})
        );
    });
}

#[test]
fn a_server_with_one_lock_is_told_from_a_slow_one() {
    lab(|lab| {
        let lock = Mutex::new(());
        let slowly = |stream: &mut TcpStream| {
            thread::sleep(Duration::from_millis(100));
            stream.write_all(OK).is_ok()
        };
        serve(&lab.server, 80, move |_, stream| lock.lock().is_ok_and(|_held| slowly(stream)));
        serve(&lab.server, 81, move |_, stream| slowly(stream));
        let serial = load(lab, "http://10.0.2.2/ --steps 8,1 --for 1s", 0);
        assert_eq!(serial["verdict"]["limit"], "one-at-a-time", "{serial}");
        let parallel = load(lab, "http://10.0.2.2:81/ --steps 1,8 --for 1s", 0);
        assert_eq!(parallel["verdict"]["limit"], "response-time", "{parallel}");
        assert_eq!(
            (&parallel["steps"][1]["connections"], &parallel["knee_connections"]),
            (&json!(8), &Value::Null)
        );
    });
}

#[test]
fn a_long_path_and_dropped_connects_are_named() {
    lab(|lab| {
        serve(&lab.server, 80, |_, stream| stream.write_all(OK).is_ok());
        let _full = lab.server.listen((lab.server.addresses()[0], 81), 1);
        let dropped = load(lab, "10.0.2.2:81 --idle --connections 50 --for 2500ms", 1);
        assert_eq!(dropped["verdict"]["limit"], "connects-dropped", "{dropped}");
        lab.client.netdoc("netem add --dev eth0 --delay 200ms").expect(0);
        let far = load(lab, "http://10.0.2.2/ --for 1500ms", 0);
        assert_eq!(far["verdict"]["limit"], "round-trip", "{far}");
    });
}

#[test]
fn a_stall_counts_for_every_request_that_was_due_and_a_silent_close_for_none() {
    lab(|lab| {
        serve(&lab.server, 80, |number, stream| {
            thread::sleep(Duration::from_millis(if number == 1 { 700 } else { 0 }));
            stream.write_all(OK).is_ok()
        });
        let stalled = load(lab, "http://10.0.2.2/ --connections 1 --rate 100 --for 1s", 0);
        assert!(stalled["latency_p50_ms"].as_f64() > Some(150.0), "{stalled}");
        serve(&lab.server, 81, |number, stream| stream.write_all(OK).is_ok() && number < 3);
        let closing = load(lab, "http://10.0.2.2:81/ --connections 2 --for 500ms", 0);
        assert!(closing["reopened"].as_u64() > Some(0) && closing["requests"].as_u64() > Some(6));
    });
}

#[test]
fn a_lost_post_and_half_a_response_are_errors_of_their_own() {
    lab(|lab| {
        serve(&lab.server, 80, |number, stream| number == 1 && stream.write_all(OK).is_ok());
        let posted = load(lab, "http://10.0.2.2/ -X POST -c 1 --for 500ms", 1);
        assert!(
            posted["errors"]["closed"].as_u64() > Some(0) && posted["reopened"] == 0,
            "{posted}"
        );
        serve(&lab.server, 81, |_, stream| stream.write_all(&OK[..OK.len() - 1]).is_ok());
        let halved = load(lab, "http://10.0.2.2:81/ -c 2 --for 500ms", 1);
        assert_eq!(halved["errors"], json!({"incomplete": 2}));
    });
}

#[test]
fn a_short_run_in_which_nothing_finishes_has_failed() {
    lab(|lab| {
        let _silent = lab.server.listen((lab.server.v4, 443), 1000);
        lab.router.ip("route add blackhole 10.0.9.9");
        for target in [
            "https://10.0.2.2/",
            "https://10.0.2.2/ --short",
            "https://10.0.2.2/ --steps 1,2",
            "10.0.2.2:443",
            "http://10.0.9.9/",
            "10.0.9.9:80 --idle",
        ] {
            let result = load(lab, &format!("{target} --for .3s"), 1);
            assert!(result["requests"] == 0 && result["errors"] != json!({}), "{target}: {result}");
        }
    });
}

#[test]
fn bad_requests_are_refused_before_anything_is_sent() {
    lab(|lab| {
        for (arguments, words) in [
            (&["ftp://10.0.2.2/"][..], "scheme"),
            (&["redis://10.0.2.2/"], "http:// or https://"),
            (&["http://"], "no host"),
            (&["http://10.0.2.2/", "-H", "A: b\r\nC: d"], "header 1 is not"),
            (&["http://10.0.2.2/", "-H", "Content-Length: 3"], "Leave out"),
            (&["http://10.0.2.2/", "-X", "G T"], "not an HTTP method"),
            (&["http://10.0.2.2/", "--idle"], "--idle sends nothing"),
            (&["10.0.2.2:80", "-d", "x"], "are for HTTP"),
        ] {
            let mut command = lab.client.command(crate::lab::NETDOC, "load");
            command.args(arguments);
            Run::of(command).expect(2).says(words);
        }
        assert_eq!(lab.client.counter("TcpActiveOpens"), 0);
    });
}
