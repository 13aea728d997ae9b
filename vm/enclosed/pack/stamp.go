//go:build linux

package pack

// A stamp is another one whenever its entry has changed. The zero stamp matches nothing, and one without an inode matches any inode.
type stamp struct {
	inode   uint64
	changed int64
}

// metadata is what tells files apart where their inodes cannot.
type metadata struct {
	mode                    uint32
	size, modified, changed int64
}

func (e *entry) metadata() metadata { return metadata{e.mode, e.size, e.modified, e.stamp.changed} }

func (e *entry) unchangedSince(old *entry) bool {
	return e.stamp != stamp{} && e.metadata() == old.metadata() && (old.stamp.inode == 0 || old.stamp.inode == e.stamp.inode)
}

func (e *entry) forgetStamps() { e.each(func(e *entry) { e.stamp = stamp{} }) }

// forgetInodes spares a tree whose inodes have new numbers from being read whole. A file that is made or
// changed later has a later ctime. But a folder's new name can put an old file in the place of
// another, so those that could be taken for each other lose their stamps.
func (e *entry) forgetInodes() {
	count := map[metadata]int{}
	e.each(func(e *entry) { count[e.metadata()]++ })
	e.each(func(e *entry) {
		unstamped := e.metadata()
		unstamped.changed = 0
		if e.stamp.inode = 0; count[e.metadata()]+count[unstamped] > 1 {
			e.stamp = stamp{}
		}
	})
}
