package modelapi

import (
	"slices"
	"strings"
)

// collect notes what one object of a request has the provider reach.
func (f *fetches) collect(o object) error {
	for _, m := range o.members {
		if m.value.Kind() != 'n' {
			f.member(o, m)
		}
	}
	switch o.parent {
	case "network", "networking", "network_policy":
		f.network(o)
	case "allowlist":
		f.domains(Server, o.get("domain"), hasCredential(o))
	case "environment", "base_environment":
		if kind := f.word(o.get("type")); (kind == "remote" || kind == "openai_hosted" || kind == "") && o.get("network") == nil {
			f.anywhere("a hosted environment", false)
		}
	}
	return f.err
}

// member goes by the keys of the providers' SDKs.
func (f *fetches) member(o object, m member) {
	switch m.name {
	case "type":
		f.tool(o, f.word(m.value))
	case "url":
		f.url(o, m)
	case "image_url", "file_url", "video_url", "audio_url", "file_uri":
		f.addresses(Document, m.value, false)
	case "uri":
		if o.parent == top { // a new webhook
			f.addresses(Server, m.value, false)
		} else if o.parent == "image" || o.parent == "video" || o.parent == "s3_location" || slices.Contains([]string{"image", "video", "audio", "document"}, f.word(o.get("type"))) {
			f.addresses(Document, m.value, false)
		}
	case "server_url", "mcp_server_url", "endpoint_url", "target_uri", "token_endpoint", "token_url", "gcs_uri", "output_gcs_uri", "storage_uri":
		f.addresses(Server, m.value, hasCredential(o))
	case "api_base", "base_url": // some gateways let a request choose the server behind them
		f.addresses(Server, m.value, false)
	case "file_data", "file_id": // gateways take a URL in place of either
		if o.parent == "file" && isURL(m.value) {
			f.addresses(Document, m.value, false)
		}
	case "ref_id": // Codex's web tool opens an earlier result, or any URL
		f.texts(m.value, func(text string) {
			if strings.ContainsAny(text, "./:") {
				f.address(Document, text, false)
			}
		})
	case "uris":
		f.addressesUnder(o, m, "webhook_config")
	case "endpoint": // Vertex's retrieval from any API, and Azure's data sources
		f.addressesUnder(o, m, "external_api", "parameters")
	case "source": // a repository or bucket that is copied into a hosted environment
		f.addressesUnder(o, m, "sources")
	case "url_context":
		f.anywhere(m.name, false)
	case "connector_id", "tunnel_id":
		if o.parent == "tools" || f.word(o.get("type")) == "mcp" {
			f.anywhere("an MCP connector or tunnel", hasCredential(o))
		}
	case "api_key": // another company's search, under the account of whoever owns the key
		if strings.Contains(o.parent, "_ai_search") {
			f.anywhere(o.parent, true)
		}
	case "agent", "environment", "base_environment", "environment_id":
		// The provider keeps the tools and network of what is only named.
		if o.parent == top && m.value.Kind() == '"' && (o.has("input") || o.has("agent") && m.name != "agent" || m.name == "base_environment") {
			f.anywhere("a hosted agent", false)
		}
	case "network", "networking", "network_policy":
		hosted := o.parent == "environment" || o.parent == "base_environment"
		if hosted && f.word(m.value) != "disabled" && m.value.Kind() != '{' {
			f.anywhere("a hosted environment", false)
		}
	case "input_file_id", "file_name", "gcs_source", "bigquery_source":
		if m.name == "input_file_id" || o.parent == "input_config" { // its requests were uploaded unread
			f.anywhere("a batch from a file", false)
		}
	}
}

func (f *fetches) url(o object, m member) {
	switch kind := f.word(o.get("type")); {
	case o.parent == "mcp_servers", o.parent == top, kind == "mcp_server", kind == "github_repository":
		f.addresses(Server, m.value, hasCredential(o))
	case o.parent == "source", strings.HasSuffix(o.parent, "_url"):
		f.addresses(Document, m.value, false)
	}
}

// addressesUnder notes servers, if the object stands under one of parents.
func (f *fetches) addressesUnder(o object, m member, parents ...string) {
	if slices.Contains(parents, o.parent) {
		f.addresses(Server, m.value, hasCredential(o))
	}
}

// tool notes the tools that fetch what the model chooses.
func (f *fetches) tool(o object, kind string) {
	switch {
	case o.parent == "content" || o.parent == "result": // what a tool gave earlier
	case strings.HasPrefix(kind, "web_fetch") && o.has("allowed_domains"):
		f.domains(Site, o.get("allowed_domains"), false)
	case strings.HasPrefix(kind, "web_fetch"):
		f.anywhere("web_fetch", false)
	case strings.HasPrefix(kind, "agent_toolset"):
		f.anywhere("agent_toolset", false)
	case kind == "url_context":
		f.anywhere(kind, false)
	}
}

// network notes what hosted code may reach. Only a policy that is known to be
// closed, or to be a list, is less than Anywhere.
func (f *fetches) network(o object) {
	listed := o.has("allowed_domains", "allowed_hosts")
	limited := o.has("allowlist") // its entries are visited by themselves
	for _, key := range []string{"type", "access"} {
		if o.get(key) == nil {
			continue
		}
		mode := f.word(o.get(key))
		if limited = mode == "disabled" || listed && (mode == "allowlist" || mode == "limited" || mode == "restricted"); !limited {
			break
		}
	}
	if !limited || o.has("allow_mcp_servers", "allow_package_managers") {
		f.anywhere("hosted code", hasCredential(o))
	}
	f.domains(Server, o.get("allowed_domains"), hasCredential(o))
	f.domains(Server, o.get("allowed_hosts"), hasCredential(o))
}

func hasCredential(o object) bool {
	return o.has("authorization", "authorization_token", "headers", "domain_secrets", "transform", "credential", "api_auth", "auth_config", "authentication")
}
