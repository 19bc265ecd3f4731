use std::io::ErrorKind;
use std::path::Path;
use weir_files::{Disk, Loss, OsDisk, SimDisk};

#[test]
fn both_disks_behave_alike() {
    let scratch = tempfile::tempdir().unwrap();
    let disks: [&dyn Disk; 2] = [&OsDisk, &SimDisk::new()];
    for disk in disks {
        let directory = scratch.path().join("a/b");
        let (old, new) = (directory.join("old"), directory.join("new"));
        disk.create_directory(&directory).unwrap();
        disk.create(&old).unwrap().write_at(0, b"salt marsh").unwrap();
        let file = disk.open(&old).unwrap();
        file.write_at(5, b"flats and more").unwrap();
        file.truncate(10).unwrap();
        file.sync().unwrap();
        disk.rename(&old, &new).unwrap();
        disk.sync_directory(&directory).unwrap();

        assert_eq!(disk.read(&new).unwrap(), b"salt flats");
        assert_eq!(disk.read_ranges(&new, &[5..9, 0..4]).unwrap(), [b"flat", b"salt"]);
        assert_eq!(disk.read_ranges(&new, &[0..1, 5..11]).unwrap_err().kind(), ErrorKind::UnexpectedEof);
        assert_eq!(disk.read(&old).unwrap_err().kind(), ErrorKind::NotFound);
        disk.remove(&disk.list(&directory).unwrap()[0]).unwrap();
        assert!(disk.list(&directory).unwrap().is_empty());
    }
}

#[test]
fn a_reboot_forgets_what_was_not_synced() {
    let (disk, kept, unnamed) = (SimDisk::new(), Path::new("/d/kept"), Path::new("/d/unnamed"));
    let file = disk.create(kept).unwrap();
    file.write_at(0, b"ab").unwrap();
    file.sync().unwrap();
    disk.sync_directory(Path::new("/d")).unwrap();
    file.write_at(2, b"cd").unwrap();
    file.write_at(4, b"ef").unwrap();
    disk.create(unnamed).unwrap().sync().unwrap();

    let after = |loss| (disk.reboot(loss).read(kept).unwrap(), disk.reboot(loss).read(unnamed).is_ok());
    assert_eq!(after(Loss::Nothing), (b"abcdef".into(), true));
    assert_eq!(after(Loss::Unsynced), (b"ab".into(), false));
    assert_eq!(after(Loss::TornWrite), (b"abcde".into(), true));
    assert_eq!(after(Loss::Reordered), (b"ab\0\0ef".into(), true));
    assert_eq!(after(Loss::NewNames), (b"abcdef".into(), false));
    assert_eq!(disk.reboot(Loss::Nothing).reboot(Loss::Unsynced).read(kept).unwrap(), b"ab");
}
