//! The table that grows as a survey runs, under a line with the latest figures.

use std::fmt::Display;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use ulnet_selftest::Failure;
use ulnet_selftest::text::{figure, printable};
use ulnet_survey::analysis::Summary;
use ulnet_survey::console::Progress;
use ulnet_survey::plan::Plan;
use ulnet_survey::results::{Load, Role, Survey, Tick};

use crate::output;
use crate::selftest::SIMULATION_NOTE;

const WIDTHS: [usize; 8] = [10, 11, 10, 8, 8, 8, 8, 6];
const BAR_STEPS: f64 = 1000.0;

pub struct Live<'a> {
    plan: &'a Plan,
    is_json: bool,
    is_confirming: bool,
    load_width: usize,
    /// It draws only if standard error is a terminal.
    bar: ProgressBar,
    /// The first failure to print. The survey goes on, for the sake of its files.
    pub outcome: Result<(), Failure>,
}

impl<'a> Live<'a> {
    pub fn new(plan: &'a Plan, is_json: bool) -> Self {
        let style = ProgressStyle::with_template("[{bar:20}] {wide_msg}");
        let bar = ProgressBar::new(BAR_STEPS as u64)
            .with_style(style.expect("the template is valid").progress_chars("=> "))
            .with_finish(ProgressFinish::AndClear);
        bar.set_message(format!(
            "starting on {} hosts",
            plan.participants.members().len()
        ));
        let widths = plan.stages.iter().map(|stage| stage.load.to_string().len());
        Self {
            plan,
            is_json,
            is_confirming: false,
            load_width: widths.max().unwrap_or_default(),
            bar,
            outcome: Ok(()),
        }
    }

    pub fn show(&mut self, progress: Progress) {
        match progress {
            Progress::Ready(_) if self.is_json => {}
            Progress::Ready(survey) => {
                let titles = self.row("load", Summary::TITLES);
                self.print(format_args!("{}\n\n{titles}", self.heading(survey)));
            }
            Progress::Lost(host, why) => self
                .bar
                .suspend(|| output::note(format_args!("lost {host}: {why}"))),
            Progress::Outsider(host, id) => self.bar.suspend(|| {
                output::note(format_args!(
                    "{host} refused {id}, which is not in this survey"
                ))
            }),
            Progress::Tick(load, done, tick) => {
                self.bar.set_position((done * BAR_STEPS) as u64);
                self.bar.set_message(latest(load, &tick));
            }
            Progress::Confirming(1..) if !self.is_json && !self.is_confirming => {
                self.is_confirming = true;
                self.print("\nFurther rounds now test hosts and paths one at a time.");
            }
            Progress::Confirming(_) => {}
            Progress::Step(step) if self.is_json => self.print(json!(Summary::of(step))),
            Progress::Step(step) => {
                self.print(self.row(&step.load.to_string(), Summary::of(step).cells()))
            }
        }
    }

    /// Takes the bar away.
    pub fn finish(&self) {
        self.bar.finish_and_clear();
    }

    pub fn print(&mut self, text: impl Display) {
        if self.outcome.is_ok() {
            self.outcome = self.bar.suspend(|| output::line(text)).map(drop);
        }
    }

    fn heading(&self, survey: &Survey) -> String {
        let mut lines = vec![format!("fabric  {}", printable(&survey.run.fabric))];
        for (title, role) in [
            ("clients", Role::Client),
            ("servers", Role::Server),
            ("hosts", Role::Both),
        ] {
            let group = || survey.hosts.iter().filter(|host| host.role == role);
            let left = || group().filter(|host| host.lost.is_none());
            let first = left()
                .next()
                .map(|host| format!("; {} is {}", host.name, host.nids.join(" and ")));
            let (left, all) = (left().count(), group().count());
            let first = printable(&first.unwrap_or_default());
            lines.extend((all > 0).then(|| format!("{title:<7} {left} of {all}{first}")));
        }
        let (steps, seconds) = (self.plan.stages.len(), self.plan.duration().as_secs_f64());
        lines.push(format!("check   {}", self.plan.options.check));
        lines.push(format!(
            "steps   {steps}, with at least {} s of load",
            figure(seconds)
        ));
        lines.extend(
            survey
                .choice_of_networks()
                .map(|words| format!("note    {words}")),
        );
        if survey.run.simulated {
            lines.push(SIMULATION_NOTE.into());
        }
        lines.join("\n")
    }

    fn row(&self, load: &str, cells: [impl Display; 8]) -> String {
        let cells = cells.iter().zip(WIDTHS);
        let cells = String::from_iter(cells.map(|(cell, width)| format!("  {cell:>width$}")));
        format!("{load:<0$}{cells}", self.load_width)
    }
}

fn latest(load: &Load, tick: &Tick) -> String {
    let speed = figure(load.speed(&tick.traffic, tick.seconds)) + " " + load.unit();
    match tick.traffic.errors {
        0 => format!("{load}: {speed}"),
        errors => format!("{load}: {speed}, {errors} failed"),
    }
}
