package config

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"path/filepath"

	"cohort/session/config/preset"
	"cohort/vm/problem"
)

const manifestVersion = 1

// A Manifest is what the user trusts: the bytes of a cohort.toml, and at that
// time the rules of its presets and its Dockerfile. It is stored as
// JSON. The zero Manifest is a project with no file, which needs no trust.
type Manifest struct {
	text    []byte
	presets preset.Set
	recipe  recipe
	project Project
}

// Load reads the cohort.toml in dir, if there is one, and calls NewManifest.
func Load(ctx context.Context, dir string, trusted Manifest, image preset.Image) (Manifest, error) {
	data, err := ReadFile(filepath.Join(dir, ProjectFile))
	if err != nil {
		return Manifest{}, err
	}
	return NewManifest(ctx, dir, data, trusted, image)
}

// NewManifest parses data as the cohort.toml of the project in dir and learns
// its presets, which can take seconds. Those that trusted has are kept; pass the
// zero Manifest to learn them all afresh.
func NewManifest(ctx context.Context, dir string, data []byte, trusted Manifest, image preset.Image) (Manifest, error) {
	project, err := Parse(filepath.Join(dir, ProjectFile), data)
	if err != nil {
		return Manifest{}, err
	}
	presets, err := preset.Learner{Image: image, Project: dir}.Learn(ctx, project.presets(), trusted.presets)
	if err != nil {
		return Manifest{}, err
	}
	return Manifest{text: data, presets: presets, recipe: project.Build.recipe(dir, trusted.recipe), project: project}, nil
}

// Digest differs between manifests that differ in a byte or a learnt rule.
func (m Manifest) Digest() string {
	data, _ := m.MarshalJSON() // it holds nothing that JSON cannot
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

type storedManifest struct {
	Version int        `json:"version"`
	Text    []byte     `json:"text,omitempty"`
	Presets preset.Set `json:"presets,omitempty"`
	Recipe  recipe     `json:"dockerfile,omitzero"`
}

// MarshalJSON implements json.Marshaler.
func (m Manifest) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedManifest{manifestVersion, m.text, m.presets, m.recipe})
}

// UnmarshalJSON implements json.Unmarshaler.
func (m *Manifest) UnmarshalJSON(data []byte) error {
	var stored storedManifest
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	if stored.Version != manifestVersion {
		return problem.New("the trusted %s is stored in format %d, which this version cannot read", ProjectFile, stored.Version).Hint("Upgrade Cohort")
	}
	project, err := Parse(ProjectFile, stored.Text)
	if err != nil {
		return err
	}
	stored.Presets.Renew()
	*m = Manifest{text: stored.Text, presets: stored.Presets, recipe: stored.Recipe, project: project}
	return nil
}
