use crate::{Event, Frame, Function, Image, Machine, Object, Region, Task};

/// Declares an index type that can only be used on a `Vec` of its own items.
macro_rules! id {
    ($name:ident $(=> $item:ty)?) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl From<usize> for $name {
            #[inline]
            fn from(index: usize) -> Self {
                Self(index as u32)
            }
        }

        $(impl std::ops::Index<$name> for Vec<$item> {
            type Output = $item;

            #[inline]
            fn index(&self, id: $name) -> &$item {
                &self[id.index()]
            }
        }

        impl std::ops::IndexMut<$name> for Vec<$item> {
            fn index_mut(&mut self, id: $name) -> &mut $item {
                &mut self[id.index()]
            }
        })?
    };
}

id!(CallersId);
id!(CommId => String);
id!(EventId => Event);
id!(FrameId => Frame);
id!(FunctionId => Function);
id!(ImageId => Image);
id!(LabelsId);
id!(MachineId => Machine);
id!(ObjectId => Object);
id!(PayloadId);
id!(RegionId => Region);
id!(InlineChainId);
id!(TaskId => Task);
