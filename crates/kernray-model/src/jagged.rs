/// Many short lists in one allocation.
#[derive(Clone, Debug)]
pub struct Jagged<T> {
    items: Vec<T>,
    /// List `n` is `items[bounds[n]..bounds[n + 1]]`.
    bounds: Vec<usize>,
}

impl<T> Default for Jagged<T> {
    fn default() -> Self {
        Self { items: Vec::new(), bounds: vec![0] }
    }
}

impl<T> Jagged<T> {
    /// Adds a list and returns its index.
    pub fn push(&mut self, list: impl IntoIterator<Item = T>) -> usize {
        self.items.extend(list);
        self.bounds.push(self.items.len());
        self.len() - 1
    }

    pub fn get(&self, index: usize) -> &[T] {
        &self.items[self.bounds[index]..self.bounds[index + 1]]
    }

    /// The items of all lists.
    pub fn items(&self) -> &[T] {
        &self.items
    }

    pub fn items_mut(&mut self) -> &mut [T] {
        &mut self.items
    }

    /// Lists of the same lengths.
    pub fn map<U>(&self, convert: impl FnMut(&T) -> U) -> Jagged<U> {
        Jagged { items: self.items.iter().map(convert).collect(), bounds: self.bounds.clone() }
    }

    pub fn last(&self) -> Option<&[T]> {
        Some(self.get(self.len().checked_sub(1)?))
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &[T]> {
        self.bounds.windows(2).map(|pair| &self.items[pair[0]..pair[1]])
    }
}

impl<T, L: IntoIterator<Item = T>> FromIterator<L> for Jagged<T> {
    fn from_iter<I: IntoIterator<Item = L>>(lists: I) -> Self {
        let mut jagged = Self::default();
        for list in lists {
            jagged.push(list);
        }
        jagged
    }
}
