package lease

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// countingDisk counts the saves.
type countingDisk struct {
	disk
	saves atomic.Int64
}

func (d *countingDisk) SaveLeases(ledger Ledger) error {
	d.saves.Add(1)
	return d.disk.SaveLeases(ledger)
}

func newCountingDaemon(t *testing.T) (*daemon, *countingDisk) {
	storage := &countingDisk{}
	d := &daemon{Broker: must(NewBroker(storage, NewVault(t.TempDir(), true), func() {})), t: t, disk: &storage.disk}
	t.Cleanup(func() { d.Close() })
	d.plant()
	return d, storage
}

func TestChangesThatWaitTogetherShareASave(t *testing.T) {
	const sandboxes = 50
	d, storage := newCountingDaemon(t)
	asked, saves := d.asked.Load(), storage.saves.Load()
	var changing sync.WaitGroup
	d.saving.Lock()
	for n := range sandboxes {
		changing.Go(func() {
			must(d.SetCredentials(fmt.Sprint("app", n), []Credential{credential(true, "api.example.com")}))
		})
	}
	for d.asked.Load() < asked+sandboxes {
		runtime.Gosched()
	}
	d.saving.Unlock()
	changing.Wait()
	is(t, storage.saves.Load()-saves, 1)
	is(t, len(d.crash().List()), sandboxes)
}

func TestManyRenewalsTakeFewSaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const sandboxes = 100
		d, storage := newCountingDaemon(t)
		for n := range sandboxes {
			d.up(fmt.Sprint("app", n), credential(true, "api.example.com"))
		}
		saves, first := storage.saves.Load(), d.List()[0]
		time.Sleep(first.TTL + time.Minute)
		synctest.Wait()
		is(t, storage.saves.Load()-saves, 1)
		for _, l := range d.crash().List() {
			is(t, l.Expires.Equal(first.Expires.Add(first.TTL)), true)
		}
	})
}

func TestWhereASecretWentIsSavedAsSoonInACrowd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, storage := newCountingDaemon(t)
		var token string
		for n := range 4 * sandboxesPerDelay {
			token = d.up(fmt.Sprint("app", n), credential(true, "api.example.com"))
		}
		savesAfterAUse := func() int64 {
			before := storage.saves.Load()
			d.use(fmt.Sprint("app", 4*sandboxesPerDelay-1), "api.example.com", token)
			time.Sleep(useDelay)
			synctest.Wait()
			return storage.saves.Load() - before
		}
		is(t, savesAfterAUse(), 1)
		is(t, savesAfterAUse(), 0) // The second changes only a count.
	})
}
