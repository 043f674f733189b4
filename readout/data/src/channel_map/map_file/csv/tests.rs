//! Tests of reading channel maps as text, in the styles that labs use and with the mistakes that they make.

use super::*;

const CLEAN: &str = "roc,slot,channel,name,x,y,gain,offset_ns,mask\n\
                     1,3,0,A1,0,0,1.25,-8,no\n\
                     1,4,15,=B,2.5,1,1,12.5,yes\n";

fn parse(text: &str) -> Result<ChannelMap, String> {
    Ok(MapFile::parse(text).ok_or(NO_HEADING)??.channel_map)
}

#[test]
fn a_map_is_the_same_however_it_was_saved() {
    let clean = parse(CLEAN).unwrap();
    let [first, second] = clean.channels() else { panic!("{clean:?}") };
    assert_eq!((first.gain, first.shift_ticks(), first.mask), (1.25, 2, false));
    assert_eq!(
        (second.address().to_string(), second.x, second.shift_ticks(), second.mask),
        ("1-4-15".into(), Some(2.5), -3, true)
    );
    let written = String::from_utf8(clean.to_csv().unwrap()).unwrap();
    assert!(written.contains(",'=B,"));
    let quoted = CLEAN.replace("1.25", "\"1,25\"").replace("12.5", "\"12,5\"").replace("2.5", "\"2,5\"");
    for text in [
        written,
        CLEAN.replace(',', ";").replace('.', ",").replace('\n', "\r\n;;;;;;;;\r\n"),
        CLEAN.replace(',', " \t").replace('\n', "\r"),
        CLEAN.replace("mask", "mask,Cable").replace("no\n", "no,7\n").replace("yes", "yes,"),
        "# a row is: roc, slot, channel, and so on\n".to_owned() + CLEAN + "#1,3,1,A2,1,0,1,0,no",
        CLEAN.to_owned() + "#0,3,1,A2,1,0,1,0,no\n#BAD 1,3,1,A2,1,0,1,0,no\n#SPARES,,,,,,,,",
        format!("Channel map, \"slot by slot\n\n{quoted}# end"),
        "Mask,Offset (ns),GAIN,Row,Column,Name,Channel,Port,ROC,\n\
         FALSE,−8,1.25,0,0,A1,0,15,1.0,\n\
         x,12.5,,1,2.5,=B,15,13,1,"
            .into(),
        CLEAN.replace(',', "   "),
        CLEAN.replace(',', " ").replace("A1", "\"A1\"").replace("offset_ns", "offset (ns)"),
        CLEAN.replace(',', "\t").replace("A1\t", "A1\t\t"),
        // `crate` and `col` could mean `roc` and `x`. Those are present, so the two extra columns are
        // ignored.
        CLEAN.replace("mask", "mask,crate,col").replace("no\n", "no,7,7\n").replace("yes", "yes,7,7"),
    ] {
        assert_eq!(parse(&text).as_ref(), Ok(&clean), "{text}");
    }
}

#[test]
fn detectors_are_the_same_however_they_were_typed_and_need_no_places() {
    let text = "roc,slot,channel,detector,x,y\n1,3,0,ecal,0,0\n1,3,1,veto,,\n1,3,2,ecal,1,0\n";
    let describe = |text: &str| {
        let map = parse(text)?;
        let channel = |index: usize| (map.detector_of(index).name.clone(), map.channels()[index].place());
        Ok::<_, String>((map.detectors().len(), [0, 1, 2].map(channel)))
    };
    let expected = [("ecal", Some([0.0, 0.0])), ("veto", None), ("ecal", Some([1.0, 0.0]))];
    for text in [
        text.to_owned(),
        String::from_utf8(parse(text).unwrap().to_csv().unwrap()).unwrap(),
        text.replace("detector", "Det").replace("2,ecal", "2, ECal "),
        text.replace(',', ";"),
    ] {
        assert_eq!(
            describe(&text),
            Ok((2, expected.map(|(name, place)| (name.to_owned(), place)))),
            "{text}"
        );
    }
    assert!(describe(&text.replace("veto,,", "veto,3,")).unwrap_err().contains("line 3"));
}

#[test]
fn an_invalid_or_ambiguous_map_is_refused_with_the_cause() {
    let thousands = "roc;slot;channel;x;y;offset_ns\n1;3;0;0;0;1.200";
    for (text, why) in [
        (CLEAN.replace("gain", "gian"), "line 1: unknown column `gian`; did you mean `gain`?"),
        (CLEAN.replace("gain", ""), "column 7 has no heading"),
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
        let error = parse(&text).unwrap_err();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn maps_in_the_styles_of_different_labs_give_the_same_channels() {
    let clean = parse("roc,slot,channel,x,y\n1,3,0,0,0\n1,4,15,2.125,1").unwrap();
    for text in [
        "# x y crate slot channel\n  0   0  1  3   0\n  2.125   1  1  4  15\n",
        "#crate\tslot\tch\tx\ty\n1\t3\t0\t0\t0\n1\t4\t15\t2.1250\t1",
        "# Columns: roc, slot, chan, x, y\n1 3 0 0 0  # the corner\n1 4 15 2.125 1 #new\n",
        "% crate slot chan x [cm] y [cm]\n1,3,0,0,0\n% 1,3,1,1,0\n1,4,15,2.125,1",
        "Map of crate, slot and channel to x, y\n# roc slot ch col row\n1 3 0 0 0\n1 4 15 2.125 1",
        "roc slot channel x y notes\n1 3 0 0 0\n1 4 15 2.125 1 swapped in May",
        "Crate,Slot,Chan,X,Y,HV,Rack,Cable,PMT serial\n1,3,0,0,0,1200,a,,\n1,4,15,2.125,1,1250,b,7,k",
        "ROC ID,VME slot,FADC ch.,x_mm,y_mm,HV channel\n1,3,0,0,0,40\n1,4,15,2.125,1,41",
        ",crate no,slot,ch,ix,iy\n0,1,3,0,0,0\n1,1,4,15,2.125,1",
        "#,roc,slot,channel,x,y\n7,1,3,0,0,0\n2,1,4,15,2.125,1",
        "roc,slot,channel,x,y\n1,3,0,0,0\nroc,slot,channel,x,y\n1,4,15,2.125,1",
    ] {
        assert_eq!(parse(text).as_ref(), Ok(&clean), "{text}");
    }
    let file = MapFile::parse("Crate,Slot,Chan,X,Y,HV,comment\n1,3,0,0,0,1200,").unwrap().unwrap();
    assert_eq!(file.ignored, ["HV"]);
}

#[test]
fn a_row_that_is_commented_out_is_skipped_whichever_column_is_first() {
    let names =
        |text: &str| Vec::from_iter(parse(text).unwrap().channels().iter().map(|row| row.name.clone()));
    for first in ["#P21", "# P21", "  #P00", "\"#P21\"", "//P21", "#", "##P21", "# 7"] {
        let text = format!("name,roc,slot,channel,x,y\nP0,1,3,0,0,0\n{first},1,3,6,2,1\n");
        for text in [text.replace(',', " "), format!(",{}", text.replace('\n', "\n,")), text] {
            assert_eq!(names(&text), ["P0"], "{text}");
        }
    }
    assert_eq!(names("name,roc,slot,channel,x,y\n6,1,3,0,0,0\n#7,1,3,6,2,1"), ["6"]);
    assert_eq!(names("name,roc,slot,channel,x,y\n'#1,1,3,0,0,0"), ["#1"]);
    assert_eq!(names("roc,slot,channel,name,x,y\n1,3,0,#1,0,0"), ["#1"]);
}

#[test]
fn a_line_that_has_two_meanings_is_refused() {
    let named = |rows: &str| format!("name,roc,slot,channel,x,y\n{rows}");
    for (text, why) in [
        (named("#A,1,3,0,0,0\n#B,1,3,1,1,0"), "line 2 begins with `#A`, which could be a name or"),
        (named("A,1,3,0,0,0\n#2,1,3,1,1,0"), "line 3 begins with `#2`"),
        (named("A,1,3,0,0,0\n!B,1,3,1,1,0"), "line 3 begins with `!B`"),
        (named("A,1,3,0,0,0\n#REF!,1,3,1,1,0"), "line 3: `name` is \"#REF!\""),
        ("# roc slot ch x y\n# roc slot ch y x\n1 3 0 0 1".into(), "lines 1 and 2 name the columns in"),
        ("1,3,0,0,0\nroc,slot,channel,x,y\n1,3,1,1,0".into(), "line 1 is a row, but the heading is below"),
        ("crate,roc_id,slot,ch,x,y\n1,2,3,0,0,0".into(), "`crate` and `roc_id` could both be `roc`"),
        ("roc,slot,ch,x_mm,y_cm\n1,3,0,0,0".into(), "`x_mm` and `y_cm` have different units"),
        ("roc,slot,ch,x,y,gain (%)\n1,3,0,0,0,98".into(), "`gain (%)` is in percent"),
        ("roc,slot,wire,x,y\n1,3,0,0,0".into(), "the column `channel` is missing"),
        ("name roc slot ch x y\nPMT 1 1 3 0 0 0".into(), "text with a space needs quotes"),
    ] {
        let error = parse(&text).unwrap_err();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn an_unknown_column_that_resembles_a_missing_one_is_refused() {
    for (meant, names) in [
        ("gain", &["gian", "Gains", "gan", "rel. gain", "calib", "scale"][..]),
        ("offset_ns", &["offset", "ofset_ns", "offest_ns", "offset_ps", "t0", "Delay (ns)", "toff"]),
        ("mask", &["maks", "masked", "msk", "enabled", "dead", "status"]),
    ] {
        for name in names {
            let error = parse(&format!("roc,slot,channel,x,y,{name}\n1,3,0,0,0,1")).unwrap_err();
            assert!(error.contains(&format!("`{name}`; did you mean `{meant}`?")), "{error}");
            parse(&format!("roc,slot,channel,x,y,{name},{meant}\n1,3,0,0,0,1,1")).unwrap();
        }
    }
}
