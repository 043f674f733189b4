//! Reads a channel map from an Excel workbook. Each sheet is converted to CSV, so both formats share one
//! parser.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Cursor, Read};

use calamine::{Data, DataRef, Reader, SheetType, SheetVisible, Xlsx};
use zip::ZipArchive;

use super::csv::NO_HEADING;
use super::{FORMAT_ADVICE, MAX_BYTES, MapFile};

/// The limit on a workbook's unpacked size. The largest valid map takes about 8 MiB of XML.
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

fn damaged_error(error: impl Display) -> String {
    format!("it is a damaged workbook or ZIP archive ({error}); {FORMAT_ADVICE}")
}

/// Reads the one visible sheet that has a channel map's heading. Fails if there are none, or several.
pub fn read(bytes: &[u8]) -> Result<MapFile, String> {
    check_archive(bytes)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(damaged_error)?;
    let mut sheets = workbook.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible);
    let mut found = None;
    for sheet in sheets {
        let name = sheet.name;
        let Some(map) = MapFile::parse(&to_csv(&mut workbook, &name)?) else { continue };
        if let Some((first, _)) = &found {
            return Err(format!(
                "the sheets `{first}` and `{name}` both have a map's heading; hide or delete one"
            ));
        }
        found = Some((name, map));
    }
    let (name, map) = found.ok_or_else(|| format!("in every visible sheet, {NO_HEADING}"))?;
    map.map_err(|why| format!("sheet `{name}`, {why}"))
}

/// Fails if the ZIP archive is not a workbook, or is too large when unpacked. It unpacks every part to
/// measure it, because the sizes in the archive may be false.
fn check_archive(bytes: &[u8]) -> Result<(), String> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged_error)?;
    let has = |name| archive.index_for_name(name).is_some();
    if !has("xl/workbook.xml") {
        let kinds = [
            ("content.xml", "an OpenDocument file, such as .ods"),
            ("xl/workbook.bin", "a binary Excel workbook (.xlsb)"),
            ("word/document.xml", "a Word document"),
            ("Index/Document.iwa", "a Numbers or Pages document"),
        ];
        let kind = kinds.into_iter().find(|(part, _)| has(part)).map_or("a ZIP archive", |(_, kind)| kind);
        return Err(format!("it is {kind}; {FORMAT_ADVICE}"));
    }
    let mut bytes_left = MAX_UNPACKED_BYTES;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged_error)?;
        let size = io::copy(&mut part.take(bytes_left + 1), &mut io::sink()).map_err(damaged_error)?;
        bytes_left =
            bytes_left.checked_sub(size).ok_or("it unpacks to more than the 64 MiB that a workbook may")?;
    }
    Ok(())
}

/// Converts a sheet to CSV, with a line for each row. The cells are streamed, because a single cell in a far
/// corner would make a full grid enormous.
fn to_csv(workbook: &mut Xlsx<Cursor<&[u8]>>, sheet: &str) -> Result<String, String> {
    let too_large = || format!("sheet `{sheet}` is larger than the 4 MiB that a map may be");
    let mut reader = workbook.worksheet_cells_reader(sheet).map_err(damaged_error)?;
    let mut rows: BTreeMap<usize, BTreeMap<usize, String>> = BTreeMap::new();
    let mut size = 0;
    let mut width = 0;
    while let Some(cell) = reader.next_cell_with_formula_metadata().map_err(damaged_error)? {
        let text = match cell.value {
            // This placeholder makes the row invalid. An empty cell would silently take the column's default.
            DataRef::Empty if cell.formula.is_some() => "a formula with no saved value".to_owned(),
            DataRef::Empty => continue,
            DataRef::DateTime(_) => "a date".to_owned(),
            value => Data::from(value).to_string().replace(['\r', '\n'], " "),
        };
        size += text.len() + 1;
        if size > MAX_BYTES {
            return Err(too_large());
        }
        let (row, column) = cell.pos;
        width = width.max(column as usize + 1);
        rows.entry(row as usize).or_default().insert(column as usize, text);
    }
    if rows.len().saturating_mul(width) + rows.keys().last().unwrap_or(&0) > MAX_BYTES {
        return Err(too_large());
    }

    let mut text = String::new();
    let mut line = 0;
    for (row, cells) in rows {
        text += &"\n".repeat(row - line);
        line = row;
        let cell = |column| match cells.get(&column) {
            Some(cell) if cell.contains([',', '"']) => format!("\"{}\"", cell.replace('"', "\"\"")),
            cell => cell.cloned().unwrap_or_default(),
        };
        text += &Vec::from_iter((0..width).map(cell)).join(",");
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use zip::ZipWriter;
    use zip::write::SimpleFileOptions;

    use super::*;

    fn archive(parts: &[(String, String)]) -> Vec<u8> {
        let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
        for (name, content) in parts {
            writer.start_file(name, SimpleFileOptions::default().compression_level(Some(1))).unwrap();
            writer.write_all(content.as_bytes()).unwrap();
        }
        writer.finish().unwrap().into_inner()
    }

    /// Converts CSV to a sheet's XML rows, starting at cell B2. A cell is a number, text, or `=` and a
    /// formula.
    fn rows(csv: &str) -> String {
        let row = |(number, line): (u32, &str)| {
            let cell = |(column, text): (char, &str)| match text.strip_prefix('=') {
                Some(formula) => format!("<c r='{column}{number}'><f>{formula}</f></c>"),
                None if text.parse::<f64>().is_ok() => format!("<c r='{column}{number}'><v>{text}</v></c>"),
                None => format!("<c r='{column}{number}' t='inlineStr'><is><t>{text}</t></is></c>"),
            };
            format!("<row r='{number}'>{}</row>", String::from_iter(('B'..).zip(line.split(',')).map(cell)))
        };
        (2..).zip(csv.lines()).map(row).collect()
    }

    fn workbook(sheets: &[String]) -> Vec<u8> {
        const TYPES: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
        let each = |entry: &dyn Fn(usize) -> String| String::from_iter((0..sheets.len()).map(entry));
        let names = each(&|n| format!("<sheet name='S{n}' sheetId='{}' r:id='r{n}'/>", n + 1));
        let targets = each(&|n| {
            format!("<Relationship Id='r{n}' Type='{TYPES}/worksheet' Target='worksheets/{n}.xml'/>")
        });
        let root = format!("<Relationship Id='r' Type='{TYPES}/officeDocument' Target='xl/workbook.xml'/>");
        let mut parts = vec![
            ("_rels/.rels".into(), format!("<Relationships>{root}</Relationships>")),
            (
                "xl/workbook.xml".into(),
                format!("<workbook xmlns:r='{TYPES}'><sheets>{names}</sheets></workbook>"),
            ),
            ("xl/_rels/workbook.xml.rels".into(), format!("<Relationships>{targets}</Relationships>")),
        ];
        for (n, rows) in sheets.iter().enumerate() {
            let sheet = format!("<worksheet><sheetData>{rows}</sheetData></worksheet>");
            parts.push((format!("xl/worksheets/{n}.xml"), sheet));
        }
        archive(&parts)
    }

    const MAP: &str =
        "Name,Crate,Slot,Chan,x,y,gain\nA1,1,3,0,1.125,0,1.07\n#A2,1,3,1,2,0,1\nA3,1,4,2,3,0,0.9";

    #[test]
    fn the_sheet_with_a_heading_is_read_as_its_csv_is() {
        let read = read(&workbook(&[rows("Notes\nrecabled in May"), rows(MAP)])).unwrap().channel_map;
        assert_eq!(read, MapFile::parse(MAP).unwrap().unwrap().channel_map);
        let values = read.channels().iter().map(|channel| (channel.slot, channel.x, channel.gain));
        assert_eq!(Vec::from_iter(values), [(3, Some(1.125), 1.07), (4, Some(3.0), 0.9)]);
    }

    #[test]
    fn an_ambiguous_or_enormous_workbook_is_refused() {
        let far = "<row r='1048576'><c r='XFD1048576'><v>1</v></c></row>";
        for (bytes, why) in [
            (workbook(&[rows(MAP), rows(MAP)]), "the sheets `S0` and `S1` both"),
            (workbook(&[rows("Notes")]), "no line names the columns"),
            (workbook(&[rows(&MAP.replace("0.9", "=1/2"))]), "`S0`, line 5: `gain` is \"a formula with no"),
            (workbook(&[rows(MAP) + far]), "line 1048576 has"),
            (workbook(&[" ".repeat(65 << 20)]), "unpacks to more than"),
            (archive(&[("content.xml".into(), String::new())]), "it is an OpenDocument file"),
        ] {
            let error = read(&bytes).unwrap_err();
            assert!(error.contains(why), "{error}");
        }
    }
}
