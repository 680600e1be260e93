// The page, and access to what `python -m bench.publish` leaves in the build folder.

#let build = sys.inputs.at("build", default: "build")
#let slots = json(build + "/slots.json")

// A slot's text, in which `code` may occur and which may be **bold** as a whole.
#let inline(text) = if text.starts-with("**") {
  strong(inline(text.slice(2, -2)))
} else {
  for (k, part) in text.split("`").enumerate() {
    if calc.odd(k) { raw(part) } else { part.replace("'", "’").replace(" x ", " × ") }
  }
}

#let quoted(name) = inline(slots.at(name))
#let measured(name) = slots.at(name) != none

// Floats figures side by side, across the page. A tall one that floats in a column may overrun it.
#let across(..figures) = place(
  top,
  float: true,
  scope: "parent",
  grid(columns: (1fr,) * figures.pos().len(), gutter: 0.6cm, ..figures),
)

// By default the first column takes what it needs, and the others share the rest.
#let tabulated(name, caption, widths: auto) = {
  let (header, rows, left: words) = slots.at(name)
  let shared = (auto,) + (1fr,) * (header.len() - 1)
  let body = table(
    columns: if widths == auto { shared } else { widths },
    align: (k, line) => {
      (if k in words { left } else { right }) + (if line == 0 { bottom } else { top })
    },
    table.hline(stroke: 0.7pt),
    table.header(..header.map(inline)),
    table.hline(stroke: 0.4pt),
    ..rows.flatten().map(inline),
    table.hline(stroke: 0.7pt),
  )
  figure(body, caption: caption)
}

#let plotted(name, caption) = figure(
  image(build + "/" + name + ".svg", width: 100%),
  caption: caption,
)

#let paper(title: none, author: none, body) = {
  set document(title: title, author: author, date: none)
  set page(paper: "a4", margin: (x: 1.6cm, y: 1.9cm), columns: 2, numbering: "1")
  set columns(gutter: 0.6cm)
  set text(font: "Libertinus Serif", size: 10pt, lang: "en", region: "gb")
  set par(justify: true, leading: 0.5em, spacing: 0.5em, first-line-indent: 1em)
  set heading(numbering: "1.1")
  show heading: set block(above: 1.2em, below: 0.65em)
  show heading.where(level: 1): set text(size: 11pt)
  show heading.where(level: 2): set text(size: 10pt)
  show raw.where(block: true): set block(above: 1.2em, below: 1.2em, breakable: false)
  show raw.where(block: false): box
  show list: set block(above: 0.7em, below: 0.7em)
  show enum: set block(above: 0.7em, below: 0.7em)
  set table(stroke: none, inset: (x: 3pt, y: 2.3pt))
  show table: set text(size: 8pt, hyphenate: false)
  show table: set par(justify: false, leading: 0.35em)
  show figure.where(kind: table): set figure.caption(position: top)
  show figure.caption: it => align(left, text(size: 8.5pt, it))
  show figure: set block(above: 1.4em, below: 1.4em)
  set place(clearance: 1.4em)
  show bibliography: set text(size: 8pt)
  show bibliography: set par(justify: false)

  place(top + center, float: true, scope: "parent", clearance: 2em, {
    text(size: 17pt, weight: "bold", title)
    v(0.6em)
    text(size: 11pt, author)
  })
  body
}
