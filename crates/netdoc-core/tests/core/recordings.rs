//! Files of the recorder, whole and damaged.

use std::time::Duration;

use netdoc_core::engine::{Command, diagnose};
use netdoc_core::evidence::containers::Identity;
use netdoc_core::finding::RuleId;
use netdoc_core::store::recording::{Decoder, Encoder, Sample, Span};
use netdoc_core::store::snapshot::Saved;

use crate::fixtures;

/// Each sample counts its own number as datagrams for closed ports. Gives the bytes that each added.
fn recorded(samples: u64, change: impl Fn(u64, &mut Sample)) -> Vec<Vec<u8>> {
    let capture = Saved::open(&fixtures::snapshot("accept-loop-stopped")).unwrap().unwrap();
    let mut encoder = Encoder::default();
    let encode = |number: u64| {
        let start_us = number.cast_signed() * 1_000_000;
        let mut sample = Sample {
            span: Span { start_us, end_us: start_us + 1_000_000 },
            run: 7,
            capture: capture.clone(),
        };
        sample.capture.window.now.counters.insert("UdpNoPorts".into(), number);
        sample.capture.window.now.taken_at += Duration::from_secs(number);
        change(number, &mut sample);
        encoder.encode(&sample).unwrap()
    };
    (0..samples).map(encode).collect()
}

fn numbers(bytes: &[u8]) -> (Vec<u64>, usize) {
    let (mut decoder, mut found) = (Decoder::new(bytes).unwrap(), Vec::new());
    decoder.read(|_| true, |sample| found.push(sample.capture.window.now.counters["UdpNoPorts"]));
    (found, decoder.damaged)
}

#[test]
fn a_cut_or_damage_costs_only_the_samples_that_it_touches() {
    let pieces = recorded(12, |_, _| ());
    let (whole, random) = (pieces.concat(), &mut fastrand::Rng::with_seed(1));
    assert_eq!(numbers(&whole), ((0..12).collect(), 0));
    let ends: Vec<usize> = pieces
        .iter()
        .scan(0, |end, piece| Some(*end + piece.len()).inspect(|next| *end = *next))
        .collect();
    let piece_at = |offset: usize| ends.partition_point(|end| *end <= offset) as u64;
    for _ in 0..100 {
        let cut = random.usize(..whole.len());
        assert_eq!(
            numbers(&whole[..cut]).0,
            (0..piece_at(cut)).collect::<Vec<_>>(),
            "cut at {cut}"
        );

        let (start, mut damaged) = (random.usize(..whole.len()), whole.clone());
        let end = whole.len().min(start + random.usize(1..60));
        match random.u8(..3) {
            0 => damaged[start..end].iter_mut().for_each(|byte| *byte ^= random.u8(1..)),
            1 => drop(damaged.drain(start..end.min(start + 20))),
            _ => drop(damaged.splice(start..start, *b"NDRF\x01\x01")),
        }
        let (found, places) = numbers(&damaged);
        let is_touched = |number: &u64| (piece_at(start)..=piece_at(end - 1)).contains(number);
        let untouched: Vec<u64> = (0..12).filter(|number| !is_touched(number)).collect();
        assert_eq!(
            found.into_iter().filter(|number| !is_touched(number)).collect::<Vec<_>>(),
            untouched,
            "{start}..{end}"
        );
        assert!(places > 0, "{start}..{end}");
    }
}

#[test]
fn a_sample_without_sockets_has_the_last_ones_and_compares_none() {
    let skip_sockets = |number: u64, sample: &mut Sample| {
        sample.capture.window.now.sockets_age = (number > 1).then_some(Duration::ZERO);
    };
    let (bytes, mut seen) = (recorded(5, skip_sockets).concat(), Vec::new());
    Decoder::new(&bytes)
        .unwrap()
        .read(|span| span.start_us == 4_000_000, |sample| seen.push(sample.capture.window.clone()));
    let [window] = &seen[..] else { panic!("{}", seen.len()) };
    assert_eq!(window.now.sockets_age, Some(Duration::from_secs(3)));
    assert!(window.now.tcp.is_ok() && window.earlier.as_ref().unwrap().tcp.is_err());
    assert_eq!(window.counter("UdpNoPorts").unwrap().per_s(), Some(1.0));
}

#[test]
fn the_stored_recording_opens_whole() {
    let file = std::fs::read_dir(fixtures::path("recording-v1")).unwrap().next().unwrap().unwrap();
    let bytes = std::fs::read(file.path()).unwrap();
    let (mut decoder, mut has_fault) = (Decoder::new(&bytes).unwrap(), Vec::new());
    decoder.read(
        |_| true,
        |sample| {
            let (window, namespaces) =
                (&sample.capture.window, sample.capture.namespaces.as_ref().unwrap());
            assert!(
                !format!("{window:?}{namespaces:?}").contains("of the snapshot cannot be read")
                    && !namespaces.is_empty()
            );
            let findings = diagnose(window, Command::Doctor).findings;
            has_fault.push(findings.iter().any(|found| {
                found.id == RuleId::AcceptQueueOverflow && found.active == Some(true)
            }));
        },
    );
    has_fault.dedup();
    assert_eq!((decoder.damaged, has_fault), (0, vec![false, true, false]));
}

#[test]
fn a_namespace_that_appears_in_the_middle_of_a_file_has_both_of_its_snapshots() {
    let add_namespace = |number: u64, sample: &mut Sample| {
        let identity = Identity { inode: 5, ..Identity::default() };
        let others = (number > 0).then(|| (identity, sample.capture.window.clone()));
        sample.capture.namespaces = Some(Vec::from_iter(others));
    };
    let (bytes, mut has_both) = (recorded(3, add_namespace).concat(), Vec::new());
    Decoder::new(&bytes).unwrap().read(
        |_| true,
        |sample| {
            let others = sample.capture.namespaces.iter().flatten();
            has_both.extend(others.map(|(_, window)| window.earlier.is_some()));
        },
    );
    assert_eq!(has_both, [true, true]);
}
