package project

import "cohort/session/config"

// User returns what the user's config.toml says, which holds for every project.
func (p *Project) User() config.User { return p.all.User() }

// IsWatched reports whether Projects.Watch has been called, so that saved files apply by themselves.
func (p *Project) IsWatched() bool { return p.all.watcher.Load() != nil }
