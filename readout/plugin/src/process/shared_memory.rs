//! The layout of the memory that is shared with a user's program. `readout/sdk/` has the program's side.
//!
//! The memory starts with a header of 512 native 64-bit integers: the [`Field`]s, then from index 32 the byte
//! offset of each hit column, from index 64 that of each event column, from index 128 that of each added
//! column, and from index 256 each added column's missing value. Later versions may add integers, but must
//! not move any. Each column has a fixed offset and room for the largest batch; pages that are never
//! touched cost nothing. After the columns is room for the program to list its modules.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use memmap2::MmapMut;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use readout_data::Column;
use readout_kernels::Isa;
use readout_runtime::Result;

const MAGIC: i64 = i64::from_le_bytes(*b"readout\0");
const VERSION: i64 = 1;
const HEADER_BYTES: usize = 4096;

/// The indices in the header at which the added columns' offsets and their missing values start.
const ADDED_OFFSETS: usize = 128;
const ADDED_MISSING: usize = ADDED_OFFSETS + Column::MAX;

const MAX_HITS: usize = 1 << 25;
const MAX_EVENTS: usize = 1 << 23;
const MODULES_BYTES: usize = 1 << 20;

/// The indices of the integers at the start of the header.
#[derive(Clone, Copy)]
pub enum Field {
    Magic,
    Version,
    Bytes,
    Run,
    RunEnded,
    FromNs,
    ToNs,
    Hits,
    Events,
    /// How many events the batch may have when the program has added its own.
    EventRoom,
    WindowNs,
    /// The byte offset of the list of modules that the program has imported. The list fills the end of the
    /// memory, and each path in it ends with a NUL.
    ModulesAt,
    /// The bytes of the module list that the program has written.
    ModulesBytes,
    /// The number of added columns.
    AddedColumns,
}

/// Declares a struct with one slice for each column of a table in the shared memory. The slices cover the
/// rows in use, and the columns lie in memory in the order given.
macro_rules! table {
    ($name:ident { $($column:ident: $kind:ty),* }) => {
        pub struct $name<'a> { $(pub $column: &'a mut [$kind]),* }

        impl<'a> $name<'a> {
            const WIDTHS: &'static [usize] = &[$(size_of::<$kind>()),*];

            fn view(mut bytes: &'a mut [u8], room: usize, rows: usize) -> Result<Self> {
                if rows > room {
                    let text = format!("a batch has {rows} rows, and a program can be given only {room}");
                    return Err(text.into());
                }
                $(let (column, rest) = bytes.split_at_mut(column_bytes(size_of::<$kind>(), room));
                let $column = bytemuck::cast_slice_mut(&mut column[..rows * size_of::<$kind>()]);
                bytes = rest;)*
                let _ = bytes;
                Ok(Self { $($column),* })
            }
        }
    };
}

table!(HitColumns {
    time_ns: i64,
    charge: i32,
    roc: i32,
    port: i16,
    slot: i16,
    channel: i16,
    event: i32,
    keep: u8
});
table!(EventColumns {
    start_ns: i64,
    end_ns: i64,
    charge: i64,
    hits: i32,
    flags: i32,
    energy_gev: f32,
    x: f32,
    y: f32,
    multiplicity: i32,
    state: [u8; 16],
    keep: u8
});

/// The bytes that a column takes. The padding keeps the fields of one row in different cache sets.
fn column_bytes(width: usize, room: usize) -> usize {
    width * room + 320
}

/// The appliance's mapping of the shared memory.
pub struct Columns {
    /// The instruction set for the loops that fill and read the columns.
    pub isa: Isa,
    map: MmapMut,
    events_at: usize,
    /// The added columns of events, each with its byte offset.
    added: Vec<(Column, usize)>,
    /// The bytes of the module list that we have read.
    modules_read: usize,
}

impl Columns {
    /// Creates and maps the memory. Also returns the descriptor to pass to the program.
    pub fn new(added: Vec<Column>) -> Result<(Self, OwnedFd)> {
        let mut offsets = Vec::new();
        let mut bytes = HEADER_BYTES;
        for (first, widths, room) in
            [(32, HitColumns::WIDTHS, MAX_HITS), (64, EventColumns::WIDTHS, MAX_EVENTS)]
        {
            for (index, &width) in (first..).zip(widths) {
                offsets.push((index, bytes));
                bytes += column_bytes(width, room);
            }
        }
        let added_at = (bytes..).step_by(column_bytes(size_of::<i64>(), MAX_EVENTS));
        bytes += added.len() * column_bytes(size_of::<i64>(), MAX_EVENTS);
        let added = Vec::from_iter(added.into_iter().zip(added_at));
        let modules_at = bytes;
        bytes += MODULES_BYTES;
        let memory = memfd_create("readout-batch", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?;
        nix::unistd::ftruncate(&memory, bytes as i64)?;
        fcntl(&memory, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
        // SAFETY: the seal stops the memory from shrinking, so the mapping stays valid. The program writes to
        // the memory only while we wait for it. If it writes at other times we read wrong numbers, but every
        // bit pattern is a valid number, and each is read once.
        let map = unsafe { MmapMut::map_mut(&memory) }?;
        let events_at = offsets[HitColumns::WIDTHS.len()].1;
        let mut columns = Self { isa: Isa::best(), map, events_at, added: added.clone(), modules_read: 0 };
        columns.set(Field::AddedColumns, added.len() as i64);
        for (index, (column, offset)) in added.into_iter().enumerate() {
            columns.header()[ADDED_OFFSETS + index] = offset as i64;
            columns.header()[ADDED_MISSING + index] = column.kind.missing().0;
        }
        columns.set(Field::ModulesAt, modules_at as i64);
        offsets.into_iter().for_each(|(index, offset)| columns.header()[index] = offset as i64);
        for (field, value) in [(Field::Magic, MAGIC), (Field::Version, VERSION), (Field::Bytes, bytes as i64)]
        {
            columns.set(field, value);
        }
        Ok((columns, memory))
    }

    fn header(&mut self) -> &mut [i64] {
        bytemuck::cast_slice_mut(&mut self.map[..HEADER_BYTES])
    }

    pub fn get(&mut self, field: Field) -> i64 {
        self.header()[field as usize]
    }

    pub fn set(&mut self, field: Field, value: i64) {
        self.header()[field as usize] = value;
    }

    /// Resets the header to an empty batch of this run and time range.
    pub fn begin(&mut self, run: i64, time_ns: &Range<i64>) {
        self.header()[Field::Run as usize..=Field::EventRoom as usize].fill(0);
        for (field, value) in [(Field::Run, run), (Field::FromNs, time_ns.start), (Field::ToNs, time_ns.end)]
        {
            self.set(field, value);
        }
    }

    pub fn hits(&mut self, rows: usize) -> Result<HitColumns<'_>> {
        HitColumns::view(&mut self.map[HEADER_BYTES..], MAX_HITS, rows)
    }

    pub fn events(&mut self, rows: usize) -> Result<EventColumns<'_>> {
        EventColumns::view(&mut self.map[self.events_at..], MAX_EVENTS, rows)
    }

    /// Returns the added columns as the program is told them: `NAME:KIND`, with spaces between.
    pub fn added_names(&self) -> String {
        let names = self.added.iter().map(|(column, _)| format!("{}:{}", column.name, column.kind.name()));
        Vec::from_iter(names).join(" ")
    }

    /// Calls `visit` with each added column and its first `rows` cells. [`Self::events`] must have accepted
    /// that number of rows.
    pub fn for_each_added(&mut self, rows: usize, mut visit: impl FnMut(&Column, &mut [i64])) {
        for (column, offset) in &self.added {
            visit(column, bytemuck::cast_slice_mut(&mut self.map[*offset..][..rows * size_of::<i64>()]));
        }
    }

    /// The modules that the program has listed since this was last called, if there are any.
    pub fn new_modules(&mut self) -> Option<Vec<PathBuf>> {
        let written = usize::try_from(self.get(Field::ModulesBytes)).ok()?;
        let list = &self.map[self.map.len() - MODULES_BYTES..];
        let paths = list.get(self.modules_read..written)?.strip_suffix(&[0])?.split(|&byte| byte == 0);
        self.modules_read = written;
        Some(paths.map(|path| OsStr::from_bytes(path).into()).collect())
    }

    /// The most events that a batch may have, if it has these events and a program makes more from its hits.
    pub fn event_room(events: usize, hits: usize) -> usize {
        (events + hits).min(MAX_EVENTS)
    }
}
