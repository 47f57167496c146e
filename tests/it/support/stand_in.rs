//! A stand-in for a test suite. The test binary becomes one when started as `--stand-in FOLDER NAME STEP...`.
//!
//! It holds a kernel lock of its own, the *witness*, and logs `OVERLAP` if that is taken. So the verdict owes
//! nothing to runlock. Its steps, in order:
//!
//! | Step | Meaning |
//! | --- | --- |
//! | `alone=W`, `beside=W` | The witness, exclusive or shared; the default is `alone=w`. `#` stands for the slot, and `%` for the variable `SEAT`. |
//! | `among=N` | A witness that up to N may have at once. |
//! | `bind=NAME` | Bind the port that the variable NAME gives. If that fails, it is an overlap. |
//! | `make=SCHEMA`, `expect=SCHEMA` | Give the database `SEAT` that schema, or log an overlap if it has another. |
//! | `damage=WORKTREE` | Leave that worktree's rows in the database. They stay until a `make` or a `restore`. |
//! | `only=WORKTREE` | Log an overlap if the database has another worktree's rows. |
//! | `migrate=SCHEMA` | Write that schema to the input file `schema`, and give it to the database. |
//! | `catch` | Log signals and carry on. |
//! | `stray=KIND` | Start a child that stays: `plain`, `deaf`, or in a `group` or `session` of its own. A `daemon` has a session and no witness, and an `orphan` is a daemon that has lost its parent already. |
//! | `memory=MIB`, `spin` | Keep that much memory in use, or one core. |
//! | `hold` | Run until the test lets go, or is over. |
//! | `work=MS` | Stay that long. |
//! | `exit=N` | The exit code. |

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use nix::sys::signal::{SigSet, Signal::*};

pub const FLAG: &str = "--stand-in";

#[allow(
    unsafe_code,
    reason = "it must run before the test harness reads the arguments"
)]
#[ctor::ctor(unsafe)]
fn become_stand_in_if_asked() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, folder, name, steps @ ..] = &words[..]
        && flag == FLAG
    {
        std::process::exit(act(Path::new(folder), name, steps).unwrap_or(99));
    }
}

fn log(folder: &Path, event: &str, name: &str) -> std::io::Result<()> {
    File::options()
        .append(true)
        .open(folder.join("log"))?
        .write_all(format!("{event} {name}\n").as_bytes())
}

fn act(folder: &Path, name: &str, steps: &[String]) -> std::io::Result<i32> {
    let steps: Vec<(&str, &str)> = steps
        .iter()
        .map(|step| step.split_once('=').unwrap_or((step, "")))
        .collect();
    let value = |wanted: &str| {
        steps
            .iter()
            .find(|(step, _)| *step == wanted)
            .map(|(_, value)| *value)
    };
    let variable = |name| std::env::var(name).unwrap_or_default();
    if value("setsid").is_some() {
        nix::unistd::setsid()?;
    }

    let mut wanted: Vec<_> = steps
        .iter()
        .copied()
        .filter(|(step, _)| ["alone", "beside"].contains(step))
        .collect();
    wanted.extend(wanted.is_empty().then_some(("alone", "w")));
    let mut witnesses = Vec::new();
    for (how, witness) in wanted {
        let file = File::create(folder.join(format!(
            "witness.{}",
            witness.replace('#', &variable("RUNLOCK_SLOT")).replace('%', &variable("SEAT"))
        )))?;
        if if how == "alone" {
            file.try_lock()
        } else {
            file.try_lock_shared()
        }
        .is_err()
        {
            log(folder, &format!("OVERLAP on {witness}"), name)?;
        }
        witnesses.push(file);
    }
    let database = folder.join(format!("schema.{}", variable("SEAT")));
    if value("make").is_some() {
        fs::write(&database, "half made")?;
    }
    if let Some(schema) = value("expect") {
        let found = fs::read_to_string(&database).unwrap_or_default();
        if found != schema {
            log(
                folder,
                &format!("OVERLAP of schemas: {schema} ran on '{found}'"),
                name,
            )?;
        }
    }
    let rows = folder.join(format!("rows.{}", variable("SEAT")));
    if value("make").or(value("restore")).is_some() {
        fs::write(&rows, "")?;
    }
    if let Some(own) = value("only") {
        let found = fs::read_to_string(&rows).unwrap_or_default();
        if let Some(other) = found.lines().find(|worktree| *worktree != own) {
            log(
                folder,
                &format!("OVERLAP of data: {own} saw the rows of {other}"),
                name,
            )?;
        }
    }
    if let Some(worktree) = value("damage") {
        let mut file = File::options().create(true).append(true).open(&rows)?;
        file.write_all(format!("{worktree}\n").as_bytes())?;
    }
    if let Some(schema) = value("migrate") {
        fs::write("schema", schema)?;
        fs::write(&database, schema)?;
    }
    let listener = value("bind")
        .map(|name| std::net::TcpListener::bind(format!("0.0.0.0:{}", variable(name))));
    if let Some(Err(error)) = &listener {
        log(folder, &format!("OVERLAP on a port: {error}"), name)?;
    }
    if let Some(kind) = value("stray") {
        leave_stray(
            folder,
            name,
            kind,
            witnesses
                .last()
                .filter(|_| !["daemon", "orphan"].contains(&kind)),
        )?;
    }
    let _seat = value("among")
        .map(|count| take_seat(folder, name, count.parse().unwrap()))
        .transpose()?;
    let _memory = std::hint::black_box(
        value("memory").map(|size| vec![1u8; size.parse::<usize>().unwrap() << 20]),
    );
    if value("catch").is_some() {
        let signals = SigSet::from_iter([
            SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGURG,
        ]);
        signals.thread_block()?;
        let folder = folder.to_owned();
        let name = name.to_owned();
        std::thread::spawn(move || {
            while signals
                .wait()
                .is_ok_and(|signal| log(&folder, signal.as_str(), &name).is_ok())
            {}
        });
    }

    if value("spin").is_some() {
        std::thread::spawn(|| {
            loop {
                std::hint::spin_loop()
            }
        });
    }

    let gate = value("hold")
        .map(|_| File::open(folder.join(format!("{}.gate", value("gate").unwrap_or(name)))))
        .transpose()?;
    let facts = [
        std::process::id().to_string(),
        variable("RUNLOCK_SLOT"),
        variable("RUNLOCK_RUN"),
        variable("TMPDIR"),
    ];
    if value("gate").is_none() {
        log(folder, "start", name)?;
    }
    let draft = folder.join(format!("{name}.{}.draft", std::process::id()));
    fs::write(&draft, facts.join("\n"))?;
    fs::rename(draft, folder.join(format!("{name}.facts")))?;
    gate.map(|mut gate| gate.read(&mut [0])).transpose()?;
    std::thread::sleep(std::time::Duration::from_millis(
        value("work").map_or(0, |time| time.parse().unwrap()),
    ));
    if let Some(schema) = value("make") {
        fs::write(&database, schema)?;
    }
    log(folder, "end", name)?;
    Ok(value("exit").map_or(0, |code| code.parse().unwrap()))
}

fn take_seat(folder: &Path, name: &str, count: usize) -> std::io::Result<Option<File>> {
    for seat in 0..count {
        let file = File::create(folder.join(format!("witness.seat{seat}")))?;
        if file.try_lock().is_ok() {
            return Ok(Some(file));
        }
    }
    log(folder, "OVERLAP", name).map(|()| None)
}

/// The stray keeps the witness too, so a run that starts beside it is an overlap.
fn leave_stray(
    folder: &Path,
    name: &str,
    kind: &str,
    witness: Option<&File>,
) -> std::io::Result<()> {
    let stray = format!("{name}-stray");
    let mut command = Command::new(if kind == "orphan" {
        "sh".into()
    } else {
        std::env::current_exe()?
    });
    if kind == "orphan" {
        command
            .args(["-c", "\"$@\" &", "-"])
            .arg(std::env::current_exe()?);
    }
    command
        .arg(FLAG)
        .arg(folder)
        .args([&stray, "beside=stray", "hold", "gate=stray"]);
    command.stdin(
        witness
            .map(File::try_clone)
            .transpose()?
            .map_or(Stdio::null(), Stdio::from),
    );
    match kind {
        "deaf" => command.arg("catch"),
        "group" => command.process_group(0),
        "session" | "daemon" | "orphan" => command.arg("setsid"),
        _ => &mut command,
    };
    if kind == "orphan" {
        command.status().map(drop)
    } else {
        command.spawn().map(drop)
    }?;
    super::wait_until("the stray is up", || {
        folder.join(format!("{stray}.facts")).exists()
    });
    Ok(())
}
