package sandbox

import "context"

// prepareImage returns the image of a new machine, and the version of the Dockerfile that it is built from, if any.
func (op *Operation) prepareImage(ctx context.Context) (ref, dockerfile string, err error) {
	settings := op.Sandbox.Settings()
	if settings.Build.Dockerfile == "" {
		return settings.Image, "", nil
	}
	dockerfile = op.dockerfileVersion() // first, as it may be edited during the build
	ref, err = op.all.Parts.Images.Prepare(ctx, op)
	return ref, dockerfile, err
}

// dockerfileVersion is empty if there is none that can be read.
func (op *Operation) dockerfileVersion() string {
	if build := op.Sandbox.Settings().Build; build.Dockerfile != "" {
		if file, err := build.Read(op.Sandbox.Project.Dir); err == nil {
			return file.Version()
		}
	}
	return ""
}

// WarnOfOldImage tells the user if the sandbox was not made from the Dockerfile as it is now.
func (op *Operation) WarnOfOldImage() {
	record := op.Sandbox.record
	if now := op.dockerfileVersion(); now != "" && now != record.Dockerfile && record.Machine != "" && !record.Forked {
		op.Caveat("%s was not made from %s as it is now, and keeps its image\n`cohort reset %s` starts it afresh from the new one",
			record.Name, op.Sandbox.Settings().Build.Dockerfile, record.Name)
	}
}
