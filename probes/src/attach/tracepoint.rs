//! Tracepoints, with their records or their raw arguments.

use std::os::fd::AsFd;

use super::{Job, flavour};
use crate::abi::ProgramName;
use crate::sys::bpf;
use crate::sys::perf::{self, Event};
use crate::tracefs::Tracefs;
use crate::{Point, Result, SiteId, features};

pub(super) fn attach(job: &mut Job, points: &[(SiteId, Point)]) -> Result<()> {
    job.make_room_for_descriptors(points.len());
    let mut for_records = None;
    for &(site, ref point) in points {
        job.check_cancelled()?;
        let (link, name) = match point {
            Point::Tracepoint { category, name } => {
                let (tracefs, program) = match &mut for_records {
                    Some(made) => made,
                    none => none.insert((
                        Tracefs::open()?,
                        job.load(flavour(ProgramName::Tracepoint, [0; 2]))?,
                    )),
                };
                let link = (tracefs.event_id(category, name))
                    .and_then(|id| Event::traced(id).open(perf::any_cpu()))
                    .and_then(|event| bpf::link_event(program.as_fd(), event, site.into()));
                (link, name)
            }
            // Not every kernel gives these a cookie, so each has a program.
            Point::RawTracepoint { name, .. } => {
                let program = job.load(flavour(ProgramName::RawTracepoint, [site.into(), 0]))?;
                (bpf::link_raw(program.as_fd(), Some(name)), name)
            }
            _ => continue,
        };
        match link {
            Ok(link) => job.attachment.keep(link),
            Err(error) => {
                let refusal = features::refusal(&format!("attach to the tracepoint {name}"), error);
                job.attachment.skip(site, refusal.to_string());
            }
        }
    }
    Ok(())
}
