//! Host: decodes a stretch of bytes, and decides which of its instructions are really code.
//!
//! A clean decode proves little, because assembly keeps tables among its instructions and
//! many tables decode. So an instruction counts only if control can get to it. A wrong
//! "no" costs speed, and a wrong "yes" has data rewritten: every doubt is a "no".

use std::ops::Range;

use super::symbol_hints::SymbolHints;
use crate::arch::{Flow, Names, Step, steps};

/// This many branches will not all land on instruction boundaries by chance.
const CONVINCING_BRANCHES: usize = 8;

/// What is known of a body from outside it.
pub struct Evidence<'a> {
    /// Where execution is known to enter.
    pub entries: Vec<u64>,
    /// With the symbols at hand, code that no branch leads to may be believed too.
    pub hints: Option<&'a SymbolHints>,
    pub has_landing_pads: bool,
    /// Whether the body lies between known functions, and may hold any number of others.
    pub is_gap: bool,
}

pub struct Body {
    steps: Vec<Step>,
    /// For each step, whether it is code that may be rewritten.
    trusted: Vec<bool>,
    /// Whether `trusted` has had all the evidence that there is.
    pub settled: bool,
}

impl Body {
    /// `None` unless all of `bytes` are valid instructions. `holds_code` tells where
    /// a branch may go.
    pub fn decode(
        bytes: &[u8],
        address: u64,
        fixed: bool,
        holds_code: impl Fn(u64) -> bool,
    ) -> Option<Body> {
        let steps = steps(bytes, address, fixed, holds_code)?;
        let trusted = vec![false; steps.len()];
        (!steps.is_empty()).then_some(Body { steps, trusted, settled: false })
    }

    /// The instruction that holds the byte at `address`, if it is trusted.
    pub fn instruction(&self, address: u64) -> Option<Range<u64>> {
        let index = self.index(address)?;
        self.trusted[index].then(|| self.steps[index].addresses())
    }

    /// The targets of the trusted branches and calls.
    pub fn targets(&self) -> impl Iterator<Item = u64> {
        self.steps.iter().zip(&self.trusted).filter_map(|(step, trusted)| match step.names {
            Names::Branch(target) if *trusted => Some(target),
            _ => None,
        })
    }

    /// The targets of the jumps that leave the body, trusted or not.
    pub fn exits(&self) -> impl Iterator<Item = u64> {
        self.steps.iter().filter_map(|step| match step.names {
            Names::Branch(at) if step.flow != Flow::Call && self.index(at).is_none() => Some(at),
            _ => None,
        })
    }

    /// Whether the body neither falls through into `after`, which follows it, nor refers to it.
    pub fn stays_out_of(&self, after: &Range<u64>) -> bool {
        let enters = |step: &Step| match step.names {
            Names::Branch(at) | Names::Access(at, _) | Names::Address(at) => after.contains(&at),
            Names::Nothing => false,
        };
        let last = self.steps.len() - 1;
        self.trusted[last]
            && matches!(self.steps[last].flow, Flow::Stop | Flow::Computed | Flow::Trap)
            && !self.steps.iter().any(enters)
    }

    fn addresses(&self) -> Range<u64> {
        self.steps[0].address..self.steps[self.steps.len() - 1].addresses().end
    }

    fn index(&self, address: u64) -> Option<usize> {
        let inside = self.addresses().contains(&address);
        inside.then(|| self.steps.partition_point(|step| step.address <= address) - 1)
    }

    fn starting_at(&self, address: u64) -> Option<usize> {
        self.index(address).filter(|&index| self.steps[index].address == address)
    }

    fn mark(&self, marks: &mut [bool], addresses: &Range<u64>) {
        let first = self.steps.partition_point(|it| it.addresses().end <= addresses.start);
        let end = self.steps.partition_point(|it| it.address < addresses.end);
        marks[first..end.max(first)].fill(true);
    }

    /// Decides which instructions to trust.
    pub fn judge(&mut self, evidence: &Evidence<'_>) {
        self.settled = evidence.hints.is_some();
        self.trusted = self.weigh(evidence).unwrap_or_else(|| vec![false; self.steps.len()]);
    }

    fn weigh(&self, evidence: &Evidence<'_>) -> Option<Vec<bool>> {
        let count = self.steps.len();
        let (mut data, mut suspect) = self.signs_of_data(evidence);
        let plausible = self.plausible(&suspect);
        let mut reached = vec![false; count];
        let entries = evidence.entries.iter().filter_map(|&entry| self.starting_at(entry));
        self.follow(entries.collect(), &plausible, &mut reached, &mut data)?;

        // Guess only where nothing that is left over looks like a table.
        if let Some(hints) = evidence.hints {
            for label in hints.labels.touching(&self.addresses()) {
                self.mark(&mut suspect, label);
            }
            if (0..count).all(|index| reached[index] || !suspect[index]) {
                let guesses = self.guesses(evidence, &plausible, &reached);
                let mut wider = reached.clone();
                if self.follow(guesses, &plausible, &mut wider, &mut data).is_some() {
                    reached = wider;
                }
            }
        }
        Some(reached.iter().zip(data).map(|(&reached, data)| reached && !data).collect())
    }

    /// For each step, whether it is used as data, and whether it could be.
    fn signs_of_data(&self, evidence: &Evidence<'_>) -> (Vec<bool>, Vec<bool>) {
        let addresses = self.addresses();
        let mut data = vec![false; self.steps.len()];
        let mut suspect: Vec<bool> = self.steps.iter().map(|step| step.odd).collect();
        for (index, step) in self.steps.iter().enumerate() {
            match step.names {
                // An object file's operands are zero until they are relocated.
                Names::Access(at, _) | Names::Address(at) | Names::Branch(at)
                    if at == step.addresses().end || !addresses.contains(&at) => {}
                Names::Access(at, size) => self.mark(&mut data, &(at..at + u64::from(size))),
                Names::Address(at) if at != addresses.start => {
                    self.mark(&mut suspect, &(at..at + 1))
                }
                // A call over some bytes is a way to take their address.
                Names::Branch(at) if step.flow == Flow::Call && at > step.address => {
                    let before = self.index(at - 1).map(|it| self.steps[it].flow);
                    suspect[index + 1] |= !evidence.is_gap || before == Some(Flow::Call);
                }
                _ => {}
            }
        }
        for object in evidence.hints.map_or(&[][..], |it| it.objects.touching(&addresses)) {
            self.mark(&mut data, object);
        }
        suspect.iter_mut().zip(&data).for_each(|(suspect, data)| *suspect |= data);
        (data, suspect)
    }

    /// For each step, whether the straight run from it ends as code does, with nothing
    /// suspect on the way.
    fn plausible(&self, suspect: &[bool]) -> Vec<bool> {
        let mut plausible = vec![false; self.steps.len() + 1];
        for (index, step) in self.steps.iter().enumerate().rev() {
            plausible[index] = !suspect[index] && (step.flow != Flow::On || plausible[index + 1]);
        }
        plausible
    }

    /// The starts of runs that are likely code, though no branch leads to them.
    fn guesses(&self, evidence: &Evidence<'_>, plausible: &[bool], reached: &[bool]) -> Vec<usize> {
        let ends = |step: &Step| matches!(step.flow, Flow::Stop | Flow::Computed);
        let lands = |step: &Step| match step.names {
            Names::Branch(at) => at != step.addresses().end && self.starting_at(at).is_some(),
            _ => false,
        };
        let switches = |(step, reached): (&Step, &bool)| *reached && step.flow == Flow::Computed;
        let entered = evidence.has_landing_pads || self.steps.iter().zip(reached).any(switches);
        let convincing = self.steps.iter().filter(|it| lands(it)).count() >= CONVINCING_BRANCHES;
        let mut guesses = Vec::new();
        let mut start: usize = 0;
        for run in self.steps.split_inclusive(ends) {
            // A table that nothing here names could pass for a short run without branches.
            let branches = run.iter().any(|step| matches!(step.names, Names::Branch(_)));
            let believed = match evidence.is_gap {
                true => convincing && run.iter().any(lands),
                false => (entered || convincing) && branches || entered && convincing,
            };
            if believed && plausible[start] {
                guesses.push(start);
            }
            start += run.len();
        }
        guesses
    }

    /// Marks what control reaches from `pending`. `None` if a branch lands within an
    /// instruction, for then the decode is not what runs.
    fn follow(
        &self,
        mut pending: Vec<usize>,
        plausible: &[bool],
        reached: &mut [bool],
        untouchable: &mut [bool],
    ) -> Option<()> {
        while let Some(index) = pending.pop() {
            if index == self.steps.len() || std::mem::replace(&mut reached[index], true) {
                continue;
            }
            let step = &self.steps[index];
            if let Names::Branch(at) = step.names
                && let Some(target) = self.index(at)
            {
                match at - self.steps[target].address {
                    0 => {}
                    // glibc jumps over a `lock` prefix while it has one thread.
                    1 if self.steps[target].locked => untouchable[target] = true,
                    _ => return None,
                }
                pending.push(target);
            }
            match step.flow {
                Flow::On => pending.push(index + 1),
                // What follows a call that never returns can be anything.
                Flow::Call | Flow::Trap if plausible[index + 1] => pending.push(index + 1),
                _ => {}
            }
        }
        Some(())
    }
}
