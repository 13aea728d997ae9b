package link

// What the host writes on a read-only disk for the guest to find. Machines keep
// their disks for life, so later guests must read all of it as it is.

// A disk whose ext4 has VolumeLabel is no layer of the root. Its folder
// VolumeFiles is mounted at the path that its file VolumePath holds.
const (
	VolumeLabel = "cohort-volume-1"
	VolumeFiles = "files"
	VolumePath  = "at"
)

// ImageFile is where a root holds its ImageSettings, as JSON. A root without it
// has the tier's own user and no variables.
const ImageFile = "/etc/cohort/image.json"

// ImageSettings is what an OCI image asks for its programs.
type ImageSettings struct {
	Version int      `json:"version"`
	Env     []string `json:"env,omitempty"`
	UID     int      `json:"uid"`
}
