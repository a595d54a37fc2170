//! Stacks merged into one tree, which the flame graphs and the web report draw.

use std::hash::Hash;
use std::ops::AddAssign;

use rustc_hash::FxHashMap;

use super::StackSum;
use crate::{
    CommId, FrameId, FunctionId, Interner, MachineId, Mode, ObjectId, ObjectKind, Profile, Reason,
    Role, SymbolizedFrame,
};

/// What a node of a call tree stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeKey {
    Root,
    Machine(MachineId),
    Command(CommId),
    Function(ObjectId, Result<FunctionId, Reason>, Category),
}

/// The kind of code, which decides its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Category {
    Kernel,
    Module,
    User,
    GuestKernel,
    GuestModule,
    GuestUser,
    Unknown,
    /// No code, but the machine or command that ran it.
    #[default]
    Group,
}

impl NodeKey {
    pub fn of_frame(frame: &SymbolizedFrame, profile: &Profile) -> Self {
        let object = &profile.names.objects[frame.object];
        let [kernel, module, user] = match profile.recording.machines[object.machine].role {
            Role::Guest(_) => [Category::GuestKernel, Category::GuestModule, Category::GuestUser],
            _ => [Category::Kernel, Category::Module, Category::User],
        };
        let category = match (object.kind, frame.mode) {
            (ObjectKind::Module, _) => module,
            (_, Mode::User) => user,
            (ObjectKind::Unknown, Mode::Unknown) => Category::Unknown,
            _ => kernel,
        };
        Self::Function(frame.object, frame.function, category)
    }
}

/// Call paths, outermost first. Node 0 is the root, and every other comes after its parent.
///
/// Keys that are given equal labels are merged, so several profiles can share one tree.
pub struct CallTree<L> {
    shows_machines: bool,
    labels: Interner<L>,
    /// A parent and a label for each.
    nodes: Interner<(u32, u32)>,
}

impl<L: Hash + Eq> CallTree<L> {
    pub fn new(shows_machines: bool) -> Self {
        Self { shows_machines, labels: Interner::default(), nodes: Interner::default() }
    }

    /// Adds each stack's path, and returns the node at which it ends with its weight.
    pub fn insert<W>(
        &mut self,
        profile: &Profile,
        stacks: impl IntoIterator<Item = StackSum<W>>,
        label: impl Fn(NodeKey) -> L,
    ) -> Vec<(u32, W)> {
        let Profile { recording, names } = profile;
        let mut number = |key| self.labels.intern(label(key)) as u32;
        let root = self.nodes.intern((u32::MAX, number(NodeKey::Root))) as u32;
        let machines = (0..recording.machines.len()).filter(|_| self.shows_machines);
        let machines: Vec<_> = machines.map(|id| number(NodeKey::Machine(id.into()))).collect();
        let command = |(id, name): (usize, &String)| {
            (!name.is_empty()).then(|| number(NodeKey::Command(id.into())))
        };
        let commands: Vec<_> = recording.comms.iter().enumerate().map(command).collect();
        let by_chain = names.inline_chains.map(|frame| number(NodeKey::of_frame(frame, profile)));

        let labels =
            |&frame: &FrameId| by_chain.get(names.inline_chain(frame).index()).iter().rev();
        let mut child = |parent, &label: &u32| self.nodes.intern((parent, label)) as u32;
        let mut callers = FxHashMap::default();
        let descend = |StackSum { task, stack, weight }| {
            let machine = machines.get(recording.owner(stack).index());
            let command = &commands[recording.tasks[task].comm.index()];
            let groups = machine.into_iter().chain(command).fold(root, &mut child);
            let caller = *callers.entry((groups, stack.callers)).or_insert_with(|| {
                recording.callers(stack).iter().rev().flat_map(labels).fold(groups, &mut child)
            });
            (labels(&stack.leaf).fold(caller, &mut child), weight)
        };
        stacks.into_iter().map(descend).collect()
    }

    pub fn nodes(&self) -> std::ops::Range<usize> {
        0..self.nodes.len()
    }

    pub fn parent(&self, node: usize) -> Option<usize> {
        (node > 0).then(|| self.nodes[node].0 as usize)
    }

    pub fn label(&self, node: usize) -> &L {
        &self.labels[self.nodes[node].1 as usize]
    }

    /// Each node's weight with its descendants', from what [`Self::insert`] returned.
    pub fn totals<W: AddAssign + Copy + Default>(&self, leaves: Vec<(u32, W)>) -> Vec<W> {
        let mut totals = vec![W::default(); self.nodes.len()];
        leaves.into_iter().for_each(|(node, weight)| totals[node as usize] += weight);
        for (node, &(parent, _)) in self.nodes.iter().enumerate().skip(1).rev() {
            let weight = totals[node];
            totals[parent as usize] += weight;
        }
        totals
    }
}
