pub trait Stub {
    fn held_bytes(&self) -> usize {
        0
    }
}
impl<T: ?Sized> Stub for T {}
