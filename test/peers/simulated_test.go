package peers

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"cohort/session/layout"
	"cohort/store"
	"cohort/test/rig"
	"cohort/test/simulated"
)

// A crowd is a real daemon with simulated sandboxes, which each have a lease, and a pane in a window of its own.
type crowd struct {
	*rig.User
	hosts *simulated.Hosts
	count int
}

// newCrowd gives each project a host and a sandbox, and makes the others as forks of those.
func newCrowd(b *testing.B, count int) crowd {
	const perProject, historyLines = 100, 1000
	random := rand.New(rand.NewPCG(1, 2))
	var greeting strings.Builder
	for range historyLines {
		greeting.WriteString(strings.Replace(plainLine(random), "\n", "\r\n", 1))
	}
	u := rig.NewUser(b)
	c := crowd{u, simulated.Start(u, greeting.String()+prompt+" "), count}
	u.Write(u.Home+"/config.toml", "agent = \"shell\"\n")
	settings := fmt.Sprintf("[[credential]]\nsecret = 'model'\nenv = 'KEY'\nhosts = [%q]\n%s", modelHost, u.Upstream(http.HandlerFunc(answerAsModel)).Allow(modelHost))
	u.SetSecret("model", "not-a-real-key-0123456789", modelHost)
	var names []string
	for i := range count {
		project := fmt.Sprint("project", i/perProject)
		names = append(names, fmt.Sprint(project, "-fix-the-login-", i))
		if i%perProject == 0 {
			dir := u.Project(project, "cohort.toml", settings)
			u.Script(dir, "git init -q; git add .; git -c user.name=A -c user.email=a@example.com commit -qm First")
			u.Run("up", "--yes", dir, "--name", names[i], "--backend", simulated.Backend, "--host", fmt.Sprint("simulated", i/perProject))
		} else {
			u.Run("fork", names[i-i%perProject], names[i])
		}
	}
	for _, name := range names {
		u.Run("pane", "new", name)
	}
	u.Run("daemon", "stop")
	c.spreadPanes()
	return c
}

// spreadPanes edits the stored layout, since only a deck's keys open windows.
func (c crowd) spreadPanes() {
	const deck store.Value[struct {
		Layout   layout.Layout `json:"layout"`
		LastPane layout.PaneID `json:"last_pane"`
	}] = "deck"
	db, err := store.Open(c.Home + "/cohort.db")
	rig.Must(c.T, err)
	defer db.Close()
	rig.Must(c.T, db.Update(func(tx *store.Tx) error {
		record, _, err := deck.Get(tx)
		if err != nil {
			return err
		}
		for _, id := range record.Layout.Panes() {
			record.Layout.Move(id, layout.Place{NewWindow: true})
		}
		return deck.Put(tx, record)
	}))
}

// startDaemon returns once a new daemon reads every pane.
func (c crowd) startDaemon() daemon {
	c.Run("ls")
	rig.Eventually(c.T, func() error {
		if attached := c.hosts.Attached(); attached != c.count {
			return fmt.Errorf("%d of %d panes are attached", attached, c.count)
		}
		return nil
	})
	return daemon{c.T, fmt.Sprint("/proc/", c.DaemonPID())}
}

// work has some of the panes print a line and change their title every second, as agents do, until stop is called.
func (c crowd) work(panes int) (stop func()) {
	done := make(chan struct{})
	var working sync.WaitGroup
	working.Go(func() {
		random, programs := rand.New(rand.NewPCG(3, 4)), c.hosts.Programs()
		for tick, n := time.Tick(time.Second/time.Duration(panes)), 0; ; n++ {
			select {
			case <-done:
				return
			case <-tick:
				programs[n%panes].Print(fmt.Sprintf("\x1b]2;step %d\a\r%s", n, plainLine(random)))
			}
		}
	})
	return func() { close(done); working.Wait() }
}

type daemon struct {
	b       testing.TB
	process string
}

func (d daemon) read(name string) string {
	data, err := os.ReadFile(d.process + "/" + name)
	rig.Must(d.b, err)
	return string(data)
}

func (d daemon) megabytes(field string) float64 {
	return float64(number(d.read("status"), field+":")) * 1024 / 1e6
}

// cpu includes that of the commands that it has run, such as git.
func (d daemon) cpu() (total time.Duration) {
	const userTime, tick = 11, 10 * time.Millisecond // counted from the field after the name
	_, stat, _ := strings.Cut(d.read("stat"), ") ")
	for _, field := range strings.Fields(stat)[userTime : userTime+4] {
		total += time.Duration(number(field, "")) * tick
	}
	return total
}

// load is the percentage of a core that the daemon takes during work.
func (d daemon) load(work func()) float64 {
	began, before := time.Now(), d.cpu()
	work()
	return 100 * (d.cpu() - before).Seconds() / time.Since(began).Seconds()
}

// BenchmarkSimulated measures a real daemon and deck with simulated sandboxes. One sandbox alone is the peer.
func BenchmarkSimulated(b *testing.B) {
	for _, count := range []int{1, 200, 1000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			began := time.Now()
			c := newCrowd(b, count)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(time.Since(began).Seconds(), "make-s")
			measureCrowd(b, c)
		})
	}
}

func measureCrowd(b *testing.B, c crowd) {
	timed := func(args ...string) time.Duration {
		began := time.Now()
		c.Run(args...)
		return time.Since(began)
	}
	began := time.Now()
	d := c.startDaemon()
	b.ReportMetric(time.Since(began).Seconds(), "restart-s")
	b.ReportMetric(d.cpu().Seconds(), "restart-CPU-s")

	began = time.Now()
	s := &session{terminal: attach(b, c.Command("cohort"))}
	b.ReportMetric(s.wait(prompt, 1).Sub(began).Seconds(), "attach-s")
	time.Sleep(20 * time.Second) // The resized screens are stored, and the guests asked for their ports.
	b.ReportMetric(d.load(func() { time.Sleep(time.Minute) }), "idle-%CPU")
	b.ReportMetric(d.megabytes("VmRSS"), "idle-MB")

	var listings []time.Duration
	for range 11 {
		listings = append(listings, timed("ls"))
	}
	b.ReportMetric(milliseconds(listings, 50), "ls-ms")
	times := s.echoes()
	b.ReportMetric(milliseconds(times, 50), "echo-ms")
	b.ReportMetric(milliseconds(times, 95), "echo-p95-ms")

	if busy := c.count / 10; busy > 0 {
		stop := c.work(busy)
		b.ReportMetric(d.load(func() { times = s.echoes() }), "busy-%CPU")
		stop()
		b.ReportMetric(milliseconds(times, 50), "busy-echo-ms")
		b.ReportMetric(milliseconds(times, 95), "busy-echo-p95-ms")
	}
	b.ReportMetric(timed("top", "--json").Seconds(), "top-s")
	b.ReportMetric(d.megabytes("VmHWM"), "peak-MB")
	measureCalls(b, c, d)
	b.ReportMetric(d.megabytes("VmHWM"), "calls-peak-MB")
	b.ReportMetric(d.megabytes("RssFile"), "calls-mapped-MB")
}
