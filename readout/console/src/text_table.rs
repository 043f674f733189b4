//! Formats a table as plain text with aligned columns.

/// Aligns `rows` in columns. The first row holds the headings, and a heading that starts with `>`
/// right-aligns its column.
pub fn columns<R: AsRef<[String]>>(rows: &[R]) -> String {
    let mut lines = vec![String::new(); rows.len()];
    for (column, heading) in rows.first().into_iter().flat_map(R::as_ref).enumerate() {
        let below = rows[1..].iter().map(|row| row.as_ref()[column].as_str());
        let cells = [heading.trim_start_matches('>')].into_iter().chain(below);
        let width = cells.clone().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &if heading.starts_with('>') {
                format!("{cell:>width$}  ")
            } else {
                format!("{cell:width$}  ")
            };
        }
    }
    Vec::from_iter(lines.iter().map(|line| line.trim_end())).join("\n")
}
