package modelapi

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// knownKeys are the keys that matter, in snake case. An object may hold each
// once, spelled so or in Google's camel case.
const knownKeys = `
	model messages contents content parts input tools type request requests variables result
	function functions function_declarations function_response function_responses tool_response parameters response
	url uri uris source sources image video image_url file_url video_url audio_url file_uri
	gcs_uri output_gcs_uri storage_uri url_context allowed_domains allowed_hosts
	mcp_servers server_url mcp_server_url connector_id tunnel_id authorization authorization_token headers
	webhook_config endpoint_url target_uri token_endpoint token_url external_api endpoint api_auth auth_config authentication
	exa_ai_search exa_ai_search_config parallel_ai_search parallel_ai_search_config api_key
	agent environment base_environment environment_id network networking network_policy access allowlist domain
	domain_secrets transform credential allow_mcp_servers allow_package_managers
	ref_id input_file_id input_config file_name gcs_source bigquery_source
	s3_location tool_use json file file_data file_id api_base base_url`

// userDataKeys hold the user's own JSON wherever they stand.
const userDataKeys = `
	args arguments input_examples annotations headers transform env labels
	schema input_schema output_schema json_schema parameters_json_schema response_schema response_json_schema
	metadata client_metadata part_metadata request_metadata user_metadata custom_metadata custom_config custom_configs`

var (
	known    = spellings(knownKeys) // from each right spelling to the snake case
	userData = spellings(userDataKeys)
	folded   = map[string]string{} // from a folded known key to the snake case
)

func init() {
	// These narrow what is reached, and their providers read only snake case.
	delete(known, "allowedDomains")
	delete(known, "allowedHosts")
	for _, name := range known {
		folded[string(fold(nil, []byte(name)))] = name
	}
}

func spellings(names string) map[string]string {
	all := map[string]string{}
	for name := range strings.FieldsSeq(names) {
		words := strings.Split(name, "_")
		for i, word := range words[1:] {
			words[i+1] = strings.ToUpper(word[:1]) + word[1:]
		}
		all[name], all[strings.Join(words, "")] = name, name
	}
	return all
}

// fold appends what is left of a key to the most lenient parser: one that
// ignores case, separators and bytes that it cannot read.
func fold(to, key []byte) []byte {
	for _, r := range string(key) {
		if r >= utf8.RuneSelf {
			r = unicode.ToUpper(r) // the long s and the dotless i become ASCII
		}
		if r = unicode.ToLower(r); r > ' ' && r < utf8.RuneSelf && r != '_' && r != '-' {
			to = append(to, byte(r))
		}
	}
	return to
}

// isUserData reports whether a known key, in an object under parent, holds a
// tool call's arguments, a function's result or a schema. Elsewhere the same
// keys hold parts of the request.
func isUserData(parent, name string) bool {
	switch name {
	case "input":
		return parent == "content" || parent == "tool_use"
	case "json": // a tool's result, in Bedrock's format
		return parent == "content"
	case "parameters":
		return parent == "tools" || parent == "function" || parent == "functions" || parent == "function_declarations"
	case "response":
		return parent == "function_response" || parent == "function_responses" || parent == "tool_response" || parent == "function_declarations"
	}
	return false
}
