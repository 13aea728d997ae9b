package term

// WantsFocus reports whether the program asked to hear of gaining and losing the focus.
func (s *Screen) WantsFocus() bool { return s.Modes&modeFocus != 0 }

// WantsPaste reports whether it asked for pastes in brackets.
func (s *Screen) WantsPaste() bool { return s.Modes&modePaste != 0 }

// WantsModifiers reports whether it asked to tell apart keys such as Enter and Shift-Enter.
func (s *Screen) WantsModifiers() bool { return s.kittyFlags() != 0 || s.OtherKeys != 0 }
