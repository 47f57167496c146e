//! The value of a resource's variable, with its placeholders.

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    Slot,
    Run,
    Workers,
    /// The port that this variable gets.
    Port(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Piece>);

impl Template {
    /// `ports` are the names of the resource's ports.
    pub fn parse(text: &str, ports: &[String]) -> Result<Self, String> {
        if text.contains('\0') {
            return Err("no variable can hold a NUL".into());
        }
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some(brace) = rest.find(['{', '}']) {
            let (before, from_brace) = rest.split_at(brace);
            pieces.push(Piece::Text(before.into()));
            let (piece, length) = match from_brace.as_bytes() {
                [b'{', b'{', ..] => (Piece::Text("{".into()), 2),
                [b'}', b'}', ..] => (Piece::Text("}".into()), 2),
                [b'}', ..] => (Piece::Text("}".into()), 1),
                _ => {
                    let end = from_brace
                        .find('}')
                        .ok_or("a { is not closed; write {{ for a brace")?;
                    (placeholder(&from_brace[1..end], ports)?, end + 1)
                }
            };
            pieces.push(piece);
            rest = &from_brace[length..];
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(Self(pieces))
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }
}

fn placeholder(typed: &str, ports: &[String]) -> Result<Piece, String> {
    let mut known: Vec<(&str, Piece)> = ports
        .iter()
        .map(|port| (port.as_str(), Piece::Port(port.clone())))
        .collect();
    known.extend([
        ("slot", Piece::Slot),
        ("run", Piece::Run),
        ("workers", Piece::Workers),
    ]);
    let exact = known.iter().find(|(name, _)| *name == typed.trim());
    let found = exact.or_else(|| {
        known
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(typed.trim()))
    });
    found.map(|(_, piece)| piece.clone()).ok_or_else(|| {
        let names: Vec<String> = known
            .iter()
            .map(|(name, _)| format!("{{{name}}}"))
            .collect();
        format!(
            "there is no placeholder {{{typed:.40}}}; there are {}, and {{{{ is a brace",
            names.join(", ")
        )
    })
}
