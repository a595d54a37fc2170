//! What a `struct file` says of its file: which one it is, and its path.

use kernray_model::RuntimeAddress;
use kernray_model::unwind::Memory;

use crate::types::{Field, Types};

const MOST_STEPS: usize = 64;
const LONGEST_NAME: u64 = 255;

/// Tells a file from any that had its kernel objects before, and from its own earlier contents.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    dentry: u64,
    inode_number: u64,
    modified: Option<u64>,
    /// The address of its `struct address_space`, which holds its cached pages.
    pub pages: u64,
}

impl FileId {
    /// The vDSO has no file. 32-bit programs have one of their own.
    pub fn of_vdso(address: RuntimeAddress) -> Self {
        Self { inode_number: u32::try_from(address.0).is_ok().into(), ..Self::default() }
    }
}

pub struct Files {
    mount: Field,
    dentry: Field,
    pages: Field,
    inode: Field,
    inode_number: Field,
    /// The nanoseconds of the time.
    modified: Option<Field>,
    parent: Field,
    name: Field,
    name_len: Field,
    /// Where the `vfsmount` that a file points to lies in its `mount`.
    inner_mount: Field,
    root: Field,
    parent_mount: Field,
    mount_point: Field,
}

impl Files {
    pub fn new(types: &Types) -> Option<Self> {
        let modified = ["inode.i_mtime_nsec", "inode.__i_mtime.tv_nsec", "inode.i_mtime.tv_nsec"];
        Some(Self {
            mount: types.field("file.f_path.mnt")?,
            dentry: types.field("file.f_path.dentry")?,
            pages: types.field("file.f_mapping")?,
            inode: types.field("file.f_inode")?,
            inode_number: types.field("inode.i_ino")?,
            modified: modified.into_iter().find_map(|path| types.field(path)),
            parent: types.field("dentry.d_parent")?,
            name: types.field("dentry.d_name.name")?,
            name_len: types.field("dentry.d_name.len")?,
            inner_mount: types.field("mount.mnt")?,
            root: types.field("mount.mnt.mnt_root")?,
            parent_mount: types.field("mount.mnt_parent")?,
            mount_point: types.field("mount.mnt_mountpoint")?,
        })
    }

    pub fn id(&self, memory: &mut dyn Memory, file: u64) -> Option<FileId> {
        let inode = self.inode.read(memory, file)?;
        Some(FileId {
            dentry: self.dentry.read(memory, file)?,
            pages: self.pages.read(memory, file)?,
            inode_number: self.inode_number.read(memory, inode)?,
            modified: self.modified.and_then(|field| field.read(memory, inode)),
        })
    }

    /// From the root of its mount namespace.
    pub fn path(&self, memory: &mut dyn Memory, file: u64) -> Option<String> {
        let mut mount = self.mount.read(memory, file)?.wrapping_sub(self.inner_mount.offset);
        let (mut dentry, mut path) = (self.dentry.read(memory, file)?, String::new());
        for _ in 0..MOST_STEPS {
            if dentry == self.root.read(memory, mount)? {
                let parent = self.parent_mount.read(memory, mount)?;
                if parent == mount {
                    return Some(path).filter(|path| !path.is_empty());
                }
                (dentry, mount) = (self.mount_point.read(memory, mount)?, parent);
                continue;
            }
            let parent = self.parent.read(memory, dentry)?;
            path = format!("/{}{path}", self.name_of(memory, dentry)?);
            // A file that lies in no folder, such as a memfd, is its own parent.
            if parent == std::mem::replace(&mut dentry, parent) {
                return Some(path);
            }
        }
        None
    }

    /// `None` unless the name and its length agree, which they may not during a rename.
    fn name_of(&self, memory: &mut dyn Memory, dentry: u64) -> Option<String> {
        let len =
            self.name_len.read(memory, dentry).filter(|len| (1..=LONGEST_NAME).contains(len))?;
        let (address, mut name) = (self.name.read(memory, dentry)?, vec![0; len as usize + 1]);
        memory.read(RuntimeAddress(address), &mut name).ok()?;
        let is_whole = name.pop() == Some(0) && !name.contains(&0) && name != b"..";
        is_whole.then(|| String::from_utf8_lossy(&name).into())
    }
}
