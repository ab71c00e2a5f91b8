//! Bar charts as SVG. They paint their own background, so they read the same on any page.

use super::report::rounded;

const WIDTH: usize = 660;
const ROW: usize = 26;
const BARS_FROM: usize = 230;
const LONGEST_BAR: f64 = 350.0;
const STYLE: &str = "text{font:14px sans-serif;fill:#1f2328}.title{font-weight:bold}\
    .page{fill:#fff}.ours{fill:#2f81f7}.theirs{fill:#8b949e}\
    @media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117}}";

pub(super) struct Panel {
    pub(super) title: &'static str,
    pub(super) bars: Vec<Bar>,
}

pub(super) struct Bar {
    pub(super) label: &'static str,
    pub(super) value: f64,
    pub(super) ours: bool,
}

pub(super) fn draw(panels: &[Panel]) -> String {
    let (mut body, mut y) = (String::new(), 0);
    for Panel { title, bars } in panels {
        y += ROW;
        body += &format!("<text class='title' x='12' y='{y}'>{title}</text>\n");
        let (most, mut bars) = (bars.iter().map(|bar| bar.value).fold(0.0, f64::max), Vec::from_iter(bars));
        bars.sort_by_key(|bar| !bar.ours);
        for Bar { label, value, ours } in bars {
            y += ROW;
            let (class, length) = (if *ours { "ours" } else { "theirs" }, (value / most * LONGEST_BAR) as usize);
            let (top, end, value) = (y - 14, BARS_FROM + length + 6, rounded(*value));
            body += &format!(
                "<text x='12' y='{y}'>{label}</text>\
                 <rect class='{class}' x='{BARS_FROM}' y='{top}' width='{length}' height='18'/>\
                 <text x='{end}' y='{y}'>{value}</text>\n"
            );
        }
        y += ROW / 2;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{y}' viewBox='0 0 {WIDTH} {y}' role='img'>\n\
         <style>{STYLE}</style>\n<rect class='page' width='100%' height='100%' rx='6'/>\n{body}</svg>\n"
    )
}
