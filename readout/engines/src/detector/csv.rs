//! A channel map as a table, in whatever way a spreadsheet has saved it. docs/detector.md has the format.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use readout_wire::hit::Port;

use super::{Channel, Detector};
use crate::nearest;

const TITLE: &str = "readout channel map version ";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 4 << 20;

const COLUMNS: [&str; 11] =
    ["roc", "slot", "port", "channel", "name", "x", "y", "gain", "offset_ns", "mask", "comment"];
const NUMBERS: [&str; 8] = ["roc", "slot", "port", "channel", "x", "y", "gain", "offset_ns"];

/// What makes a spreadsheet take text for a formula, and the mark that prevents it.
const FORMULA: [char; 5] = ['=', '+', '-', '@', '\''];

impl Detector {
    /// Reads a map's file. An error names it, and the line.
    pub fn read(path: &Path) -> Result<Self, String> {
        let (mut bytes, name) = (Vec::new(), path.display());
        let read =
            std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| format!("cannot read {name}: {error}"))? as u64 > MAX_BYTES {
            return Err(format!("{name} is larger than the 4 MiB that a map may be"));
        }
        Self::parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|why| format!("{name}: {why}"))
    }

    /// Reads a map's text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let rows = [b',', b';', b'\t', b'|'].into_iter().find_map(|separator| rows(&text, separator)).ok_or(
            "no line names the columns; expected CSV with a heading such as roc,slot,channel,x,y,gain,offset_ns,mask",
        )??;
        let channels =
            rows.iter().map(|row| row.channel().map_err(|why| format!("line {}: {why}", row.line)));
        Self::new(channels.collect::<Result<_, _>>()?).map_err(|(index, why)| {
            rows.get(index).map_or(why.clone(), |row| format!("line {}: {why}", row.line))
        })
    }

    /// The text of a map's file.
    pub fn to_csv(&self) -> Result<Vec<u8>, csv::Error> {
        let title = format!("# {TITLE}{VERSION}\nroc,slot,channel,name,x,y,gain,offset_ns,mask\n");
        let mut writer = csv::Writer::from_writer(title.into_bytes());
        for Channel { roc, slot, channel, name, x, y, gain, offset_ns, mask } in &self.channels {
            let name = format!("{}{name}", if name.starts_with(FORMULA) { "'" } else { "" });
            writer.serialize((
                roc,
                slot,
                channel,
                name,
                x,
                y,
                gain,
                offset_ns,
                if *mask { "yes" } else { "no" },
            ))?;
        }
        writer.into_inner().map_err(|error| error.into_error().into())
    }
}

/// `Offset (ns)` is `offset_ns`, and a grid's `column` and `row` are `x` and `y`.
fn column_name(heading: &str) -> String {
    let words = heading.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    match &*words.collect::<Vec<_>>().join("_").to_lowercase() {
        "column" => "x",
        "row" => "y",
        other => other,
    }
    .to_owned()
}

/// The rows under the heading, if this separator gives one.
fn rows(text: &str, separator: u8) -> Option<Result<Vec<Row>, String>> {
    // A line at a time, so that a stray quote cannot swallow the rows after it.
    let mut reader = ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).trim(Trim::All).buffer_capacity(256);
    let record = |line: &str| reader.from_reader(line.as_bytes()).into_records().next()?.ok();
    let mut lines = (1..).zip(text.lines()).filter(|(_, line)| line.contains(char::is_alphanumeric));
    let is_remark = |text: &str| text.trim_start_matches([' ', '"']).starts_with('#');
    // Some programs write the heading as a remark, but a remark may also speak of the columns.
    let mut first: Vec<_> = lines.clone().take(100).collect();
    first.sort_by_key(|(_, text)| is_remark(text));
    let (line, mut heading) = first.into_iter().find_map(|(line, text)| {
        let names: Vec<_> = record(text)?.iter().map(column_name).collect();
        let has = |name: &str| names.iter().any(|other| other == name);
        (has("channel") && (has("slot") || has("port") || has("roc"))).then_some((line, names))
    })?;
    let read = || {
        lines
            .by_ref()
            .take_while(|(number, _)| *number < line)
            .try_for_each(|(_, title)| check_title(title))?;
        let records = lines.filter_map(|(line, text)| Some((line, record(text)?, is_remark(text))));
        // A name may begin with `#` too.
        let is_row = |record: &StringRecord| {
            record.len() == heading.len() && (!NUMBERS.contains(&&*heading[0]) || begins_with_error(record))
        };
        let records = records.filter(|(_, record, is_remark)| !is_remark || is_row(record));
        let records: Vec<_> =
            records.map(|(line, record, _)| (line, record)).take(super::MAX_CHANNELS + 1).collect();
        for (index, name) in heading.iter_mut().enumerate().rev().skip_while(|(_, name)| name.is_empty()) {
            if name.is_empty()
                && records.iter().any(|(_, record)| record.get(index).is_some_and(|cell| !cell.is_empty()))
            {
                *name = format!("number {}, which has no heading", index + 1);
            }
        }
        check_heading(&heading).map_err(|why| format!("line {line}: {why}"))?;
        let rows = records
            .into_iter()
            .map(|(line, record)| Row::new(line, &heading, &record))
            .collect::<Result<Vec<_>, _>>()?;
        check_decimal_marks(&rows, separator).map(|()| rows)
    };
    Some(read())
}

/// Whether this is a row of numbers whose first cell a spreadsheet failed to work out, as in `#N/A` or `#BEZUG!`.
fn begins_with_error(record: &StringRecord) -> bool {
    let first = &record[0];
    first.contains(char::is_uppercase)
        && first.chars().all(|letter| letter.is_uppercase() || "#/0!?¡¿".contains(letter))
        && record.iter().any(|cell| cell.parse::<f64>().is_ok())
}

fn check_title(title: &str) -> Result<(), String> {
    let lower = title.to_lowercase();
    let version =
        lower.split_once(TITLE).and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next());
    match version {
        Some(version) if version.parse() != Ok(VERSION) => {
            Err(format!("it has version {version}, and this program reads {VERSION}"))
        }
        _ => Ok(()),
    }
}

fn check_heading(heading: &[String]) -> Result<(), String> {
    let lacks = |name: &&str| heading.iter().all(|other| other != name);
    for (index, name) in heading.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        if !COLUMNS.contains(&&**name) {
            // It might be meant for one of these, whose default would then be taken in silence.
            let meant = nearest(name, ["gain", "offset_ns", "mask"].into_iter().filter(lacks));
            if meant.0.is_some() {
                return Err(format!("unknown column `{name}`{meant} If not, add that column too"));
            }
        } else if heading[..index].contains(name) {
            return Err(format!("two columns give `{name}`"));
        }
    }
    let missing = ["roc", "x", "y"].into_iter().find(lacks);
    missing.map_or(Ok(()), |name| Err(format!("the column `{name}` is missing")))
}

/// Refuses a comma or a point that could be marking thousands.
fn check_decimal_marks(rows: &[Row], separator: u8) -> Result<(), String> {
    let numbers = rows.iter().flat_map(|row| NUMBERS.map(|name| (row.line, name, row.text(name))));
    let marked = |mark: char| numbers.clone().filter(move |(.., text)| text.contains(mark));
    if let Some(((line, _, comma), (other, _, point))) = marked(',').next().zip(marked('.').next()) {
        return Err(format!(
            "line {line} has {comma} and line {other} has {point}; use one decimal mark, and none for thousands"
        ));
    }
    let mark = if marked(',').next().is_some() { ',' } else { '.' };
    let is_doubtful = |(_, name, text): (usize, &str, &str)| {
        let (whole, fraction) = text.trim_start_matches(['-', '+', '−']).split_once(mark).unwrap_or_default();
        name != "gain" && fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0')
    };
    match marked(mark).next() {
        Some((line, _, text)) if (mark, separator) != ('.', b',') && marked(mark).all(is_doubtful) => {
            Err(format!(
                "line {line}: {text} could be thousands or a fraction; leave out the `{mark}`, or add a 0 at the end"
            ))
        }
        _ => Ok(()),
    }
}

struct Row {
    line: usize,
    cells: BTreeMap<String, String>,
}

impl Row {
    fn new(line: usize, heading: &[String], record: &StringRecord) -> Result<Self, String> {
        let named = heading.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        // Even an empty cell too many may be the last one, pushed along by a decimal comma.
        if !(named..=heading.len()).contains(&record.len())
            || record.iter().skip(named).any(|cell| !cell.is_empty())
        {
            return Err(format!("line {line} has {} cells, and the heading has {named}", record.len()));
        }
        let cells = heading.iter().cloned().zip(record.iter().map(str::to_owned));
        Ok(Self { line, cells: cells.collect() })
    }

    fn text(&self, name: &str) -> &str {
        self.cells.get(name).map_or("", String::as_str)
    }

    /// `None` for an empty cell.
    fn number(&self, name: &str) -> Result<Option<f64>, String> {
        let text = self.text(name);
        let number =
            text.replace(',', ".").replace('−', "-").parse().ok().filter(|number: &f64| number.is_finite());
        if number.is_some() || text.is_empty() {
            Ok(number)
        } else {
            Err(format!("`{name}` is {text:?}, which is not a number"))
        }
    }

    fn required(&self, name: &str) -> Result<f64, String> {
        self.number(name)?.ok_or_else(|| format!("`{name}` is empty"))
    }

    fn whole<T: TryFrom<i64>>(&self, name: &str) -> Result<T, String> {
        let number = self.required(name)?;
        let whole = T::try_from(number as i64).ok().filter(|_| number.fract() == 0.0);
        whole.ok_or_else(|| format!("there is no {name} {number}"))
    }

    fn slot(&self) -> Result<u8, String> {
        if self.text("port").is_empty() {
            return self.whole("slot");
        }
        let port = self.whole("port")?;
        let slot = Port::new(port).ok_or_else(|| format!("port {port} is not from 1 to 16"))?.slot().0;
        match self.number("slot")? {
            Some(other) if other != f64::from(slot) => {
                Err(format!("port {port} is slot {slot}, and not {other}"))
            }
            _ => Ok(slot),
        }
    }

    fn channel(&self) -> Result<Channel, String> {
        let (name, mask) = (self.text("name"), self.text("mask"));
        if name.contains(char::REPLACEMENT_CHARACTER) {
            return Err("the name is not UTF-8; save the file as CSV UTF-8".to_owned());
        }
        Ok(Channel {
            roc: self.whole("roc")?,
            slot: self.slot()?,
            channel: self.whole("channel")?,
            name: name.strip_prefix('\'').unwrap_or(name).to_owned(),
            x: self.required("x")?,
            y: self.required("y")?,
            gain: self.number("gain")?.unwrap_or(1.0),
            offset_ns: self.number("offset_ns")?.unwrap_or(0.0),
            mask: match &*mask.to_lowercase() {
                "yes" | "y" | "true" | "x" | "1" => true,
                "no" | "n" | "false" | "" | "0" => false,
                _ => return Err(format!("`mask` is {mask:?}; use yes or no")),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "roc,slot,channel,name,x,y,gain,offset_ns,mask\n1,3,0,A1,0,0,1.25,-8,no\n1,4,15,=B,2.5,1,1,12.5,yes\n";

    #[test]
    fn a_map_is_the_same_however_it_was_saved() {
        let clean = Detector::parse(CLEAN).unwrap();
        let [first, second] = clean.channels() else { panic!("{clean:?}") };
        assert_eq!((first.gain, first.shift(), first.mask), (1.25, 2, false));
        assert_eq!(
            (second.address().to_string(), second.x, second.shift(), second.mask),
            ("1-4-15".into(), 2.5, -3, true)
        );
        let written = String::from_utf8(clean.to_csv().unwrap()).unwrap();
        assert!(written.contains(",'=B,"));
        assert_eq!(
            Detector::parse("name,roc,slot,channel,x,y\n#1,1,3,0,0,0\n# end").unwrap().channels()[0].name,
            "#1"
        );
        for text in [
            written,
            CLEAN.replace(',', ";").replace('.', ",").replace('\n', "\r\n;;;;;;;;\r\n"),
            CLEAN.replace(',', " \t").replace('\n', "\r"),
            CLEAN.replace("mask", "mask,Cable").replace("no\n", "no,7\n").replace("yes", "yes,"),
            "# a row is: roc, slot, channel, and so on\n".to_owned() + CLEAN + "#1,3,1,A2,1,0,1,0,no",
            CLEAN.to_owned() + "#0,3,1,A2,1,0,1,0,no\n#BAD 1,3,1,A2,1,0,1,0,no\n#SPARES,,,,,,,,",
            format!("Channel map, \"slot by slot\n\n{}# end", CLEAN.replace("1.25", "\"1,25\"").replace("2.5", "\"2,5\"").replace("1\"2,5", "\"12,5")),
            "Mask,Offset (ns),GAIN,Row,Column,Name,Channel,Port,ROC,\nFALSE,−8,1.25,0,0,A1,0,15,1.0,\nx,12.5,,1,2.5,=B,15,13,1,".into(),
        ] {
            assert_eq!(Detector::parse(&text).as_ref(), Ok(&clean), "{text}");
        }
    }

    #[test]
    fn what_is_doubtful_is_refused_with_its_cause() {
        let thousands = "roc;slot;channel;x;y;offset_ns\n1;3;0;0;0;1.200";
        for (text, why) in [
            (CLEAN.replace("gain", "gian"), "line 1: unknown column `gian`; did you mean `gain`?"),
            (CLEAN.replace("gain", ""), "unknown column `number 7, which has no heading`"),
            (CLEAN.replace("1.25", "1,25"), "line 2 has 10 cells, and the heading has 9"),
            (CLEAN.replace(",12.5,yes", ""), "line 3 has 7 cells"),
            (CLEAN.replace("1.25", "\"1,25\""), "line 2 has 1,25 and line 3 has 2.5"),
            (thousands.into(), "line 2: 1.200 could be thousands"),
            (CLEAN.replace("1,4,15", "1,3,0"), "line 3: channel 1-3-0 is listed twice"),
            (CLEAN.replace("1,4,15", "1,11,15"), "line 3: slot 11 cannot hold"),
            (CLEAN.replace("1,4,15", "1,4,1.5"), "line 3: there is no channel 1.5"),
            (CLEAN.replace("1.25", "0"), "line 2: the gain 0"),
            (CLEAN.replace("1.25", "NaN"), "line 2: `gain` is \"NaN\""),
            (CLEAN.replace("1,3,0", "#REF!,3,0"), "line 2: `roc` is \"#REF!\""),
            (CLEAN.replace("1,4,15", "#N/A,#N/A,#N/A"), "line 3: `roc` is \"#N/A\""),
            (CLEAN.replace("1,4,15", "#DIV/0!,4,15"), "line 3: `roc` is \"#DIV/0!\""),
            (CLEAN.replace("-8", "5000"), "line 2: the offset 5000 ns"),
            (CLEAN.replace("yes", "maybe"), "line 3: `mask`"),
            (format!("# {TITLE}2\n{CLEAN}"), "it has version 2"),
            (CLEAN.split_once('\n').unwrap().1.into(), "no line names the columns"),
            (CLEAN.split_once('\n').unwrap().0.into(), "from 1 to"),
        ] {
            let error = Detector::parse(&text).unwrap_err();
            assert!(error.contains(why), "{error}");
        }
    }
}
