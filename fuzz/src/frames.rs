//! Whatever a guest prints, in whatever pieces, gives the same frames, and only printable noise.

use observatory_capture::run::runtime::Frames;
use observatory_common::protocol::{Answer, Frame, Reply};
use observatory_core::model::GuestResult;

use crate::assert_printable;

pub fn check(bytes: &[u8]) {
    for noisy in [false, true] {
        let replies = read(noisy, [bytes].into_iter());
        assert_eq!(replies, read(noisy, bytes.chunks(7)));
        for reply in replies {
            assert_eq!(
                read(noisy, [&reply.encode()[..]].into_iter()),
                std::slice::from_ref(&reply)
            );
            if let Answer::Probe(result) = &reply.answer {
                assert_printable(&GuestResult::of("module", result).guest);
            }
        }
    }
}

/// The frames before the first garbage.
fn read<'a>(noisy: bool, pieces: impl Iterator<Item = &'a [u8]>) -> Vec<Reply> {
    let (mut frames, mut replies) = (Frames::new(noisy), Vec::new());
    for piece in pieces {
        frames.push(piece);
        while let Some(next) = frames.take().transpose() {
            match next {
                Ok(reply) => replies.push(reply),
                Err(garbage) => {
                    assert_printable(&garbage.to_string());
                    return replies;
                }
            }
        }
    }
    frames.noise.lines().iter().for_each(|line| assert_printable(line));
    replies
}
