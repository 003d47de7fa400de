//! Following submissions. One that has copies is cut after each command buffer that makes any, to emit those.

use std::ops::Range;
use std::time::Duration;

use ash::vk;

use crate::device::{Device, State, items};
use crate::event::Event;
use crate::loader::hook;
use crate::snapshot::Snapshot;

/// Far longer than any system lets a GPU work on one submission.
const MOST_WAIT: Duration = Duration::from_secs(120);

/// Some of the command buffers of one batch.
struct Piece {
    batch: usize,
    commands: Range<usize>,
    /// The first piece of a batch has its waits, and the last its signals.
    waits: bool,
    signals: bool,
    fence: vk::Fence,
}

pub(crate) fn hook_for(name: &[u8]) -> vk::PFN_vkVoidFunction {
    match name {
        b"vkQueueSubmit" => hook!(submit, PFN_vkQueueSubmit),
        b"vkQueueSubmit2" | b"vkQueueSubmit2KHR" => hook!(submit2, PFN_vkQueueSubmit2),
        b"vkQueuePresentKHR" => hook!(present, PFN_vkQueuePresentKHR),
        _ => None,
    }
}

impl State {
    fn has_copies(&self, commands: &vk::CommandBuffer) -> bool {
        self.recordings.get(commands).is_some_and(|recording| !recording.snapshots.is_empty())
    }

    /// Counts what `commands` dispatches, and adds its copies to `taken`.
    fn note_submission(
        &mut self,
        device: &Device,
        commands: vk::CommandBuffer,
        taken: &mut Vec<(vk::CommandBuffer, Snapshot)>,
    ) {
        let recording = self.recording(commands);
        if !recording.kinds.is_empty() {
            let first_number = device.selector().count(&recording.kinds);
            let numbered =
                |(index, snapshot): (usize, Snapshot)| (commands, snapshot.numbered(first_number + index as u64));
            taken.extend(recording.snapshots.drain(..).map(numbered));
        }
        for secondary in recording.secondaries.clone() {
            self.note_submission(device, secondary, taken);
        }
    }
}

/// Waits for all that `queue` has been given, which must be the caller's alone.
unsafe fn wait_for(device: &Device, queue: vk::Queue) -> ash::prelude::VkResult<()> {
    // SAFETY: the caller's. A fence that may still be signalled is left to go with the device.
    unsafe {
        let fence = device.next.create_fence(&Default::default(), None)?;
        device.next.queue_submit(queue, &[], fence)?;
        device.next.wait_for_fences(&[fence], true, MOST_WAIT.as_nanos() as u64)?;
        device.next.destroy_fence(fence, None);
    }
    Ok(())
}

/// `queue` must be the caller's alone, and have just been given `all`.
unsafe fn note_submissions(device: &Device, queue: vk::Queue, all: &[vk::CommandBuffer]) {
    let mut taken = Vec::new();
    let mut state = device.state.lock();
    all.iter().for_each(|commands| state.note_submission(device, *commands, &mut taken));
    drop(state);
    // SAFETY: the caller's.
    let is_done = taken.is_empty() || unsafe { wait_for(device, queue) }.is_ok();
    for (commands, snapshot) in taken {
        if is_done {
            // SAFETY: the GPU is done with it, and nothing else has been submitted since.
            unsafe { snapshot.emit(device) };
        }
        let mut state = device.state.lock();
        let recording = state.recording(commands);
        if !is_done || !recording.is_submitted_once {
            recording.spent.push(snapshot);
        }
    }
}

/// `submit` passes on a piece of the caller's submission of `batches` to `queue`, or with `None` all of it.
unsafe fn submit_in_pieces(
    device: &Device,
    queue: vk::Queue,
    batches: &[Vec<vk::CommandBuffer>],
    fence: vk::Fence,
    submit: impl Fn(Option<&Piece>) -> vk::Result,
) -> vk::Result {
    let state = device.state.lock();
    let must_cut = device.is_wgpu && batches.iter().flatten().any(|commands| state.has_copies(commands));
    let mut pieces = Vec::new();
    for (batch, all) in batches.iter().enumerate().filter(|_| must_cut) {
        let ends = (1..all.len()).filter(|end| state.has_copies(&all[end - 1])).chain([all.len()]);
        let mut start = 0;
        for end in ends {
            let signals = end == all.len();
            let fence = if signals && batch + 1 == batches.len() { fence } else { vk::Fence::null() };
            pieces.push(Piece { batch, commands: start..end, waits: start == 0, signals, fence });
            start = end;
        }
    }
    drop(state);
    let submit_and_note = |piece: Option<&Piece>, all: &[vk::CommandBuffer]| {
        // SAFETY: the caller's.
        submit(piece).result().map(|()| unsafe { note_submissions(device, queue, all) })
    };
    let outcome = match must_cut {
        true => pieces
            .iter()
            .try_for_each(|piece| submit_and_note(Some(piece), &batches[piece.batch][piece.commands.clone()])),
        false => submit_and_note(None, &batches.concat()),
    };
    outcome.err().unwrap_or(vk::Result::SUCCESS)
}

unsafe extern "system" fn submit(
    queue: vk::Queue,
    count: u32,
    infos: *const vk::SubmitInfo<'_>,
    fence: vk::Fence,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, whose pieces together do what it does.
    unsafe {
        let device = Device::of(queue);
        let next = device.next.fp_v1_0().queue_submit;
        let given = items(infos, count);
        let batches =
            Vec::from_iter(given.iter().map(|info| items(info.p_command_buffers, info.command_buffer_count).to_vec()));
        submit_in_pieces(&device, queue, &batches, fence, |piece| {
            let Some(piece) = piece else { return next(queue, count, infos, fence) };
            let mut info = given[piece.batch].command_buffers(&batches[piece.batch][piece.commands.clone()]);
            if !piece.waits {
                info.wait_semaphore_count = 0;
            }
            if !piece.signals {
                info.signal_semaphore_count = 0;
            }
            next(queue, 1, &info, piece.fence)
        })
    }
}

unsafe extern "system" fn submit2(
    queue: vk::Queue,
    count: u32,
    infos: *const vk::SubmitInfo2<'_>,
    fence: vk::Fence,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, whose pieces together do what it does.
    unsafe {
        let device = Device::of(queue);
        let next: vk::PFN_vkQueueSubmit2 = device.next_function(&[c"vkQueueSubmit2", c"vkQueueSubmit2KHR"]);
        let given = items(infos, count);
        let commands =
            |batch: usize| items(given[batch].p_command_buffer_infos, given[batch].command_buffer_info_count);
        let batches = Vec::from_iter(
            (0..given.len()).map(|batch| commands(batch).iter().map(|info| info.command_buffer).collect()),
        );
        submit_in_pieces(&device, queue, &batches, fence, |piece| {
            let Some(piece) = piece else { return next(queue, count, infos, fence) };
            let mut info = given[piece.batch].command_buffer_infos(&commands(piece.batch)[piece.commands.clone()]);
            if !piece.waits {
                info.wait_semaphore_info_count = 0;
            }
            if !piece.signals {
                info.signal_semaphore_info_count = 0;
            }
            next(queue, 1, &info, piece.fence)
        })
    }
}

unsafe extern "system" fn present(queue: vk::Queue, info: *const vk::PresentInfoKHR<'_>) -> vk::Result {
    // SAFETY: the arguments are those of a valid call, which is passed on.
    unsafe {
        let device = Device::of(queue);
        device.selector().stream.emit(&Event::Frame, &[]);
        device.next_function::<vk::PFN_vkQueuePresentKHR>(&[c"vkQueuePresentKHR"])(queue, info)
    }
}
