//! Reads a channel map from a CSV or .xlsx file. If the file is of another kind, the error names that kind.

mod column_headings;
mod csv;
mod row;
mod split_line;
mod xlsx;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use self::csv::NO_HEADING;
use super::ChannelMap;

/// The size limit of a channel map's file, and of the text in a workbook's sheet.
const MAX_BYTES: usize = 4 << 20;

/// The advice that ends an error about a file of the wrong kind.
const FORMAT_ADVICE: &str = "save the map as CSV or .xlsx";

/// Kinds of file that users give by mistake: the offset of the signature, its bytes, and a description.
const SIGNATURES: [(usize, &[u8], &str); 11] = [
    (0, b"\xd0\xcf\x11\xe0", "an Excel 97 workbook (.xls), or an Office file with a password"),
    (0, b"%PDF", "a PDF document"),
    (0, b"\x1f\x8b", "compressed with gzip"),
    (0, b"\x89PNG", "a PNG picture"),
    (0, b"root\0", "a ROOT file"),
    (0, b"\x89HDF", "an HDF5 file"),
    (0, b"\x93NUMPY", "a NumPy array"),
    (0, b"PAR1", "a Parquet table"),
    (0, b"SQLite format", "an SQLite database"),
    (28, b"\xc0\xda\x01\x00", "EVIO data"),
    (28, b"\x00\x01\xda\xc0", "EVIO data"),
];

/// The contents of a channel map's file.
#[derive(Debug)]
pub struct MapFile {
    /// The channels that the file lists.
    pub channel_map: ChannelMap,
    /// The headings of any extra columns that the user has added. Those columns are ignored.
    pub ignored: Vec<String>,
}

impl MapFile {
    /// Reads the channel map at `path`. An error names the file and the line.
    pub fn read(path: &Path) -> Result<Self, String> {
        let name = path.display();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read {name}: {error}"))?;
        Self::decode(&bytes).map_err(|why| format!("{name}: {why}"))
    }

    fn decode(bytes: &[u8]) -> Result<Self, String> {
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let parsed = if bytes.len() > MAX_BYTES {
            Err("it is larger than the 4 MiB that a map may be".to_owned())
        } else if bytes.starts_with(b"PK\x03\x04") {
            return xlsx::read(bytes);
        } else {
            Self::parse(&text).unwrap_or_else(|| Err(NO_HEADING.to_owned()))
        };
        parsed.map_err(|why| {
            let recognised = SIGNATURES
                .iter()
                .find(|(at, signature, _)| bytes.get(*at..).is_some_and(|rest| rest.starts_with(signature)));
            match recognised {
                Some((.., kind)) => format!("it is {kind}; {FORMAT_ADVICE}"),
                None if text.contains('\0') && !bytes.starts_with(b"PK") => {
                    format!("it is a binary file, or UTF-16 with no byte-order mark; {FORMAT_ADVICE}")
                }
                None => why,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_another_kind_is_named() {
        let evio = [&[0; 28][..], b"\xc0\xda\x01\x00"].concat();
        for (bytes, kind) in [
            (&b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0\0"[..], "it is an Excel 97 workbook"),
            (b"%PDF-1.7\n", "it is a PDF document"),
            (&evio, "it is EVIO data"),
            (b"\x01\x02\0\0", "it is a binary file"),
            (b"PK\x03\x04 cut short", "damaged"),
        ] {
            let error = MapFile::decode(bytes).unwrap_err();
            assert!(error.contains(kind), "{error}");
        }
    }
}
